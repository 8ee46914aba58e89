"""`antiecho worker` and `antiecho beat`."""

import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from celery import Celery

    from app.settings import Settings


def worker() -> None:
    """Run a Celery worker: embeddings, summaries, archiving and erasure."""
    from celery.exceptions import SecurityWarning

    settings, celery = _configured()
    # Celery warns against root because of pickled messages. These are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    options = ["--pool=prefork", f"--concurrency={settings.worker_concurrency}"]
    no_chatter = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    celery.start(["--quiet", "worker", *options, *no_chatter])


def beat() -> None:
    """Run the scheduler, which sweeps for pending work. One is enough."""
    _, celery = _configured()
    # This scheduler keeps no file: every entry is a short interval, so there is nothing to remember.
    celery.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])


def _configured() -> tuple["Settings", "Celery"]:
    from app.logs import configure_logging
    from app.settings import load_settings
    from app.storage.dsn import asyncpg_dsn
    from workers.celery_app import create_celery

    settings = load_settings()
    asyncpg_dsn(settings.required("database_url"))
    configure_logging(settings)
    return settings, create_celery(settings)
