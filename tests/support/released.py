"""The released version of Antiecho, taken from git and run with this Python."""

import subprocess
from functools import cache
from pathlib import Path
from shutil import unpack_archive

from app.local.process import antiecho_command
from tests.support.servers import START_SECONDS, clean_env, require_program, skip_unless_ci

RELEASE = "f7eaf6f"

_REPOSITORY = Path(__file__).parents[2]
_apis = {}


@cache
def released_source(servers):
    """A folder with the release's files. Its client is in `client`."""
    archive, folder = servers.folder / "released.tar", servers.folder / "released"
    command = [require_program("git"), "archive", "--output", archive, RELEASE]
    if subprocess.run(command, cwd=_REPOSITORY, capture_output=True, check=False).returncode:
        skip_unless_ci(f"This checkout lacks commit {RELEASE}")
    unpack_archive(archive, folder)
    return folder


def released_env(servers, **extra):
    """A new database at the release's schema. With this, `servers.api` and the others start the release."""
    env = servers.env(servers.create_database(), PYTHONPATH=released_source(servers), **extra)
    subprocess.run(
        antiecho_command("migrate"),
        env=clean_env(**env),
        cwd=servers.folder,
        timeout=START_SECONDS,
        check=True,
    )
    return env


def released_api(servers):
    """The release's API, perhaps not ready yet. Tests share it until one of them kills it."""
    if servers not in _apis or not _apis[servers].running:
        env = released_env(servers, ANTIECHO_REDIS_URL=f"{servers.redis.url}?db=9")
        _apis[servers] = servers.api(env, wait=False)
    return _apis[servers]
