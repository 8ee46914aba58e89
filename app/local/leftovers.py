"""Finds what a killed run left behind. Processes carry their folder's tag, since ids get reused."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from app.local.process import wait_until

TAG_VARIABLE = "ANTIECHO_STARTED_FOR"


def tag_of(folder: Path) -> str:
    status = folder.stat()
    return f"antiecho-{status.st_dev:x}-{status.st_ino:x}-run"


def kill_tagged(folder: Path) -> None:
    """Kills the processes that have the folder's tag in their environment."""
    tag = tag_of(folder)
    _kill(lambda process: process.environ().get(TAG_VARIABLE) == tag)


def kill_postgres(folder: Path) -> None:
    """Postgres overwrites its environment, but shows its cluster's name in each process title."""
    tag = tag_of(folder)
    _kill(lambda process: process.name().startswith("postgres") and tag in " ".join(process.cmdline()))


def _kill(is_leftover: Callable[[psutil.Process], bool]) -> None:
    killed: list[psutil.Process] = []

    def none_left() -> bool:
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if is_leftover(process):
                    process.kill()
                    killed.append(process)
        killed[:] = filter(is_alive, killed)
        return not killed

    wait_until(none_left, 10)
    # One of them may have forked while the first pass was under way.
    wait_until(none_left, 10)


def is_alive(process: psutil.Process) -> bool:
    """A process shows as a zombie once its first thread ends, but holds its ports until its last one does."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
