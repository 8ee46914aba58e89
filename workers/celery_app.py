"""The Celery application of the worker and of beat."""

from celery import Celery, signals

from app.jobs.broker import create_broker
from app.logs import configure_logging
from app.settings import Settings
from workers.tasks import SWEEP_TASK, register_tasks


def create_celery(settings: Settings) -> Celery:
    celery = create_broker(settings)
    celery.conf.update(
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_concurrency=settings.worker_concurrency,
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
        beat_schedule={
            "sweep": {
                "task": SWEEP_TASK,
                "schedule": settings.sweep_seconds,
                "options": {"expires": 6 * settings.sweep_seconds},
            },
        },
    )
    signals.setup_logging.connect(lambda **_: configure_logging(settings), weak=False)
    register_tasks(celery, settings)
    return celery
