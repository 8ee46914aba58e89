"""Restarts what dies, with a growing pause for what keeps dying."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from app.errors import SetupError
from app.local.process import Child
from app.local.server import EmbeddedServer

log = structlog.get_logger()

_LONGEST_PAUSE_SECONDS = 15.0
_SETTLED_SECONDS = 5.0


@dataclass
class _Watched:
    process: Child | EmbeddedServer
    started_at: float = field(default_factory=time.monotonic)
    pause: float = 0.0
    restart_at: float | None = None


class Supervisor:
    def __init__(self, processes: Iterable[Child | EmbeddedServer]) -> None:
        self._watched = [_Watched(process) for process in processes]

    def restart_the_dead(self) -> None:
        for watched in self._watched:
            if watched.process.running:
                continue
            now = time.monotonic()
            if watched.restart_at is None:
                settled = now - watched.started_at > _SETTLED_SECONDS
                watched.pause = 0.0 if settled else min(watched.pause * 2 + 0.25, _LONGEST_PAUSE_SECONDS)
                watched.restart_at = now + watched.pause
                log.warning("A process ended; restarting it", name=watched.process.name, pause=watched.pause)
            if now >= watched.restart_at:
                watched.started_at, watched.restart_at = now, None
                try:
                    watched.process.start()
                except SetupError as error:
                    log.error("A restart failed", name=watched.process.name, reason=str(error))
