"""`antiecho cleanup`."""

import sys
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.database import with_database
from app.cli.options import DataDir

if TYPE_CHECKING:
    from app.retention.cleanup import Report
    from app.storage.database import Database

_LOG_EVERY_SECONDS = 5


def cleanup(
    retention_days: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=3650,
            help="Archive sessions that have been idle for this many days. 0 means all.",
            show_default="each session's policy, by default 30",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would happen.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Archive idle sessions and erase expired forgets, now. Safe to stop, and to run beside the server."""
    from rich.filesize import decimal

    from app.turns.schemas import count_of

    report = with_database(data_dir, lambda database: _run_with_progress(database, retention_days, dry_run))
    archived, saved, erased = (
        ("Would archive", "would save", "Would erase") if dry_run else ("Archived", "saved", "Erased")
    )
    line = f"{archived} {count_of(report.sessions_archived, 'session')}"
    if report.turns_archived:
        line += (
            f" ({count_of(report.turns_archived, 'turn')}) from {decimal(report.bytes_before)} to"
            f" {decimal(report.bytes_after)}, which {saved} {decimal(max(0, report.bytes_saved))}"
        )
    print(f"{line}.\n{erased} {count_of(report.turns_erased, 'forgotten turn')}.")


async def _run_with_progress(database: "Database", retention_days: int | None, dry_run: bool) -> "Report":
    from rich.console import Console
    from rich.progress import Progress

    from app.retention.archive import Retention
    from app.retention.cleanup import Report, clean_up
    from app.settings import load_settings

    report, logged = Report(), monotonic()
    retention = Retention(retention_days, load_settings().policy.retention_days)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Cleaning up", total=None)
        async for _ in clean_up(database, retention, report, dry_run=dry_run):
            done, found = report.sessions_checked, report.sessions_found
            status = f"{done:,} of {found:,} sessions, {report.turns_archived:,} turns"
            bar.update(task, description=status, completed=done, total=found or None)
            if bar.disable and monotonic() - logged > _LOG_EVERY_SECONDS:
                print(status, file=sys.stderr)
                logged = monotonic()
    return report
