"""`antiecho worker` and `antiecho beat`."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.errors import SetupError

if TYPE_CHECKING:
    from celery import Celery

    from app.settings import Settings

HeartbeatFile = Annotated[
    Path | None, typer.Option(help="A file to keep touching while Redis is reachable, for health checks.")
]


def worker(heartbeat_file: HeartbeatFile = None) -> None:
    """Run a Celery worker: embeddings, summaries, archiving and erasure."""
    from celery.exceptions import SecurityWarning

    from app.cli.heartbeat import touch_while_consuming

    settings, celery = _configured()
    if heartbeat_file is not None:
        touch_while_consuming(celery, _writable(heartbeat_file))
    # Celery warns against root because of pickled messages. These are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    options = ["--pool=prefork", f"--concurrency={settings.worker_concurrency}"]
    no_chatter = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    celery.start(["--quiet", "worker", *options, *no_chatter])


def beat(heartbeat_file: HeartbeatFile = None) -> None:
    """Run the scheduler, which sweeps for pending work. One is enough."""
    from app.cli.heartbeat import touch_on_publishing

    _, celery = _configured()
    if heartbeat_file is not None:
        touch_on_publishing(_writable(heartbeat_file))
    # This scheduler keeps no file: every entry is a short interval, so there is nothing to remember.
    celery.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])


def _configured() -> tuple["Settings", "Celery"]:
    from app.cli.startup import start_up

    settings = start_up(needs_urls=True)

    from workers.celery_app import create_celery

    return settings, create_celery(settings)


def _writable(path: Path) -> Path:
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise SetupError(f"Can't write the --heartbeat-file {path}. Choose a file in a writable folder.")
    return path
