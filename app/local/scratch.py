"""A folder with a short, plain path that every user may pass through, for one run of one server."""

import fcntl
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from app.errors import SetupError
from app.local.leftovers import tag_of

# A socket's path must fit about 100 bytes, and Celery and asyncpg unquote URLs differently.
_PLAIN_AND_SHORT = re.compile(r"[A-Za-z0-9_./-]{1,80}")


def open_to_all(path: Path) -> bool:
    return all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))


class Scratch:
    """Made on first use. It is named after the server's folder, so a killed run's copy can be found."""

    def __init__(self, owner: Path) -> None:
        self._owner = owner
        self._path: Path | None = None
        self._lock = -1

    @property
    def path(self) -> Path:
        if self._path is None:
            self.remove()
            self._path = Path(tempfile.mkdtemp(prefix=tag_of(self._owner), dir=_temp_folder()))
            self._path.chmod(0o711)
            # systemd-tmpfiles leaves a locked folder alone, however old it gets.
            self._lock = os.open(self._path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        return self._path

    def short_path_to_owner(self) -> Path:
        if _PLAIN_AND_SHORT.fullmatch(str(self._owner)):
            return self._owner
        link = self.path / "at"
        if not link.is_symlink():
            link.symlink_to(self._owner)
        return link

    def remove(self) -> None:
        if self._path is not None:
            os.close(self._lock)
            shutil.rmtree(self._path, ignore_errors=True)
            self._path = None
        elif self._owner.exists() and (temp := _usable_temp_folder()):
            for stale in temp.glob(f"{tag_of(self._owner)}*"):
                if stale.lstat().st_uid == os.geteuid():
                    shutil.rmtree(stale, ignore_errors=True)


def _temp_folder() -> Path:
    folder = _usable_temp_folder()
    if folder is None:
        raise SetupError("Found no usable temporary folder. Set TMPDIR to one with a short path, like /tmp.")
    return folder


def _usable_temp_folder() -> Path | None:
    for name in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        folder = Path(name).resolve()
        short = len(str(folder)) <= 24 and _PLAIN_AND_SHORT.fullmatch(str(folder))
        if short and os.access(folder, os.W_OK) and open_to_all(folder):
            return folder
    return None
