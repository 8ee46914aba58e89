"""`antiecho jobs`."""

from typing import Annotated

import typer

from app.cli.database import with_database
from app.cli.options import DataDir
from app.cli.tables import print_table
from app.errors import InvalidRequest

jobs_app = typer.Typer(no_args_is_help=True, help="List and retry the background jobs that failed too often.")


@jobs_app.command("list")
def list_parked(data_dir: DataDir = None) -> None:
    """List the parked jobs, with the error that each last ended in."""
    from app.storage.repositories.jobs import parked_jobs

    if jobs := with_database(data_dir, parked_jobs):
        print_table(("ID", "KIND", "TENANT", "SESSION", "ERROR", "PARKED"), jobs)
    else:
        print("No job is parked.")


@jobs_app.command()
def retry(
    ids: Annotated[list[int] | None, typer.Argument(help="Default: every parked job.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Queue parked jobs again. A worker takes them up at its next sweep."""
    from app.storage.repositories.jobs import retry_parked

    retried = with_database(data_dir, lambda database: retry_parked(database, ids or None))
    print(f"Jobs queued again: {len(retried)}.")
    if missing := sorted(set(ids or ()) - set(retried)):
        raise InvalidRequest(f"Not parked: {', '.join(map(str, missing))}. See `antiecho jobs list`.")
