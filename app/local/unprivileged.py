"""Runs Postgres, which refuses root, as another user without opening any folder to that user.

The server enters its data folder before it gives up root, and then names it /proc/self/cwd, which passes
through no parent. Binaries can't be reached that way, so those under a private folder are copied out.
"""

import os
import pwd
import shutil
import sys
from pathlib import Path

from app.errors import SetupError
from app.local.scratch import Scratch, open_to_all

# Below 65536, so that it exists in rootless containers. Debian reserves the range and adduser skips it.
_SPARE_IDS = range(65400, 65500)
_NEEDED = ("bin/postgres", "bin/initdb", "lib/postgresql", "share")


def is_root() -> bool:
    return os.geteuid() == 0


def name_from_inside(folder: Path) -> str:
    return "/proc/self/cwd" if is_root() and sys.platform == "linux" else str(folder)


def hand_to_initdb(folder: Path) -> int | None:
    """initdb insists on an account with a name, so it borrows one for a moment."""
    if not is_root():
        return None
    accounts = {account.pw_name: account.pw_uid for account in pwd.getpwall()}
    user = accounts.get("daemon") or accounts.get("nobody")
    if user is None:
        raise SetupError("Postgres refuses root, and there is no `nobody` account. Run as another user.")
    _give(folder, user)
    return user


def hand_to_server(folder: Path) -> int | None:
    """An id that no account has, so that nobody else can reach the server or its files."""
    if not is_root():
        return None
    taken = {account.pw_uid for account in pwd.getpwall()}
    user = next(number for number in _SPARE_IDS if number not in taken)
    if folder.stat().st_uid != user:
        _give(folder, user)
    return user


def reachable_install(install: Path, scratch: Scratch) -> Path:
    if not is_root() or open_to_all(install / "bin" / "postgres"):
        return install
    package = install.parent
    copy = scratch.path / "bin" / package.name / install.name
    if not (copy / _NEEDED[-1]).exists():
        for libraries in (*package.parent.glob(f"{package.name}.libs"), *package.glob(".dylibs")):
            _copy(libraries, scratch.path / "bin" / libraries.relative_to(package.parent))
        for part in _NEEDED:
            _copy(install / part, copy / part)
        for path in (scratch.path / "bin", *(scratch.path / "bin").rglob("*")):
            path.chmod(0o755)
    return copy


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def _give(folder: Path, user: int) -> None:
    try:
        for path in (*folder.rglob("*"), folder):
            os.chown(path, user, user, follow_symlinks=False)
    except OSError as error:
        raise SetupError(
            f"Postgres refuses root, and {folder} can't be handed to another user ({error.strerror}). "
            "Run as another user, choose another --data-dir, or set ANTIECHO_DATABASE_URL."
        ) from None
