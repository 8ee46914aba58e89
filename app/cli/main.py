"""The `antiecho` command. Commands import what they need when they run, so that each starts quickly."""

import sys
from typing import Annotated

import typer

from app.cli.admin import cleanup, jobs_app, keys_app
from app.cli.demo import demo
from app.cli.roles import api, beat, migrate, serve, worker
from app.cli.scan import scan
from app.errors import Problem, SetupError

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cli.command()(serve)
cli.command()(demo)
cli.command()(scan)
cli.command()(cleanup)
cli.add_typer(keys_app, name="keys")
cli.add_typer(jobs_app, name="jobs")
for role in (api, worker, beat, migrate):
    cli.command(rich_help_panel="One role each, for deployments")(role)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"antiecho {version('antiecho')}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A conversation backend for LLM agents: turns recorded once, echoes caught, prompts that fit."""


def main() -> None:
    try:
        cli(prog_name="antiecho")
    except (SetupError, Problem) as error:
        sys.exit("antiecho: " + "".join(letter if letter.isprintable() else " " for letter in str(error)))
