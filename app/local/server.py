"""What the embedded servers share. Each listens only on a socket inside its own 0700 folder."""

import re
from abc import ABC, abstractmethod
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from app.errors import SetupError
from app.local.process import Child, wait_until
from app.local.scratch import Scratch

# Postgres may have a long log to replay after a crash.
_START_SECONDS = 300
_COMPLAINT = re.compile(r"FATAL|PANIC|error|Failed", re.IGNORECASE)


def package_folder(name: str) -> Path:
    """Where a package of binaries is installed. Its Python code is never run."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise SetupError(
            "The embedded servers are not installed. Install Antiecho with its `local` extra, "
            "or set ANTIECHO_DATABASE_URL and ANTIECHO_REDIS_URL."
        )
    return Path(spec.origin).resolve().parent


def failure_of(child: Child) -> SetupError:
    lines = child.log().strip().splitlines()[-8:] or ["it gave no reason"]
    complaint = next(filter(_COMPLAINT.search, reversed(lines)), lines[-1])
    return SetupError(f"{child.name} did not start: {complaint.strip()} (see {child.log_path})")


class EmbeddedServer(ABC):
    """The caller sees to it that a folder has one owner at a time."""

    name: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.log_path = self.folder.with_name(f"{self.folder.name}.log")
        self._scratch = Scratch(self.folder)
        self._child: Child | None = None

    @property
    @abstractmethod
    def url(self) -> str:
        """Known once started, and the same after each restart."""

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    def start(self) -> None:
        """Returns once the server answers. Recovers from whatever way the last run ended."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.log_path.touch(mode=0o600)
        self.kill()
        child = self._child = self._prepare()
        child.start()
        if not wait_until(lambda: not child.running or self._answers(), _START_SECONDS) or not child.running:
            child.kill()
            raise failure_of(child)

    def stop(self) -> None:
        if self._child is not None:
            self._child.stop()

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
        self._kill_leftovers()

    def close(self) -> None:
        """Stops for good. The data stays."""
        if self._child is not None:
            self.stop()
            self._kill_leftovers()
        self._scratch.remove()

    @abstractmethod
    def _prepare(self) -> Child: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    @abstractmethod
    def _kill_leftovers(self) -> None: ...
