"""A file whose age tells a health check whether a worker or beat still talks to Redis."""

from pathlib import Path
from typing import Any

from celery import Celery, bootsteps, signals

_EVERY_SECONDS = 10


def touch_while_consuming(celery: Celery, path: Path) -> None:
    class Heartbeat(bootsteps.StartStopStep):
        """Celery starts a consumer's steps on each connection, and stops them when it is lost."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        timer: Any = None

        def start(self, parent: Any) -> None:
            path.touch()
            self.timer = parent.timer.call_repeatedly(_EVERY_SECONDS, path.touch)

        def stop(self, parent: Any) -> None:
            if self.timer is not None:
                self.timer.cancel()

    celery.steps["consumer"].add(Heartbeat)


def touch_on_publishing(path: Path) -> None:
    signals.after_task_publish.connect(lambda **_: path.touch(), weak=False)
