"""`antiecho scan`: echoes and loops in saved transcripts, with no server."""

from typing import Annotated

import typer

EXIT_ECHO = 1
EXIT_UNREADABLE = 2


def scan(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="JSON or JSON Lines transcripts. `-` or a pipe: standard input."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    fail_on_echo: Annotated[
        bool, typer.Option("--fail-on-echo", help="Exit with 1 if anything is found.")
    ] = False,
    show: Annotated[int, typer.Option(min=0, help="How many findings to print. JSON has them all.")] = 50,
    polling_tool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="Let this tool return the same result N times. Repeatable."),
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Judge by words alone: faster, and nothing is downloaded.")
    ] = False,
) -> None:
    """Find echoes and loops in saved transcripts. Needs no server."""
    import sys

    from app.cli.scan.files import Scan
    from app.cli.scan.report import Report
    from app.settings import load_settings

    if not files and sys.stdin.isatty():
        raise typer.BadParameter("Name a transcript, or pipe one in.", param_hint="FILE")
    settings = load_settings()
    polling = {**settings.policy.polling_tools, **dict(map(_allowance, polling_tool or ()))}
    with Report() as report:
        job = Scan(
            settings,
            settings.policy.overridden_by({"polling_tools": polling}),
            report,
            use_model=not no_model,
        )
        job.read(files or ["-"])
        if as_json:
            report.print_json()
        else:
            report.print_findings(show)
    if report.unreadable_files:
        raise typer.Exit(EXIT_UNREADABLE)
    if fail_on_echo and report.kinds:
        raise typer.Exit(EXIT_ECHO)


def _allowance(option: str) -> tuple[str, int]:
    name, _, count = option.rpartition("=")
    if not (name and count.isdecimal() and len(count) <= 4 and 1 <= int(count) <= 1000):
        raise typer.BadParameter("Write it as NAME=N, with N from 1 to 1000.", param_hint="--polling-tool")
    return name, int(count)
