import os
import shutil
import stat
import subprocess
import sys

import psutil
import pytest
import redis

from app.errors import SetupError
from app.local.data_dir import DataDir
from app.local.postgres import Postgres
from app.local.valkey import Valkey
from tests.support.servers import run_sql

NOBODY = 65534
only_as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")


def as_nobody(setup, script, *arguments):
    """Imports while still root, since the interpreter may live in root's private home."""
    code = f"import os, sys\n{setup}\nos.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})\n{script}"
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120
    )


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    folder.chmod(0o700)
    return folder


@pytest.fixture(scope="module")
def postgres(private):
    """With its binaries under a private folder, and its data under a long and awkward path."""
    server = Postgres(private / ("it's a long, naïve & 100% awkward path " * 4) / "postgres")
    package = server._install.parent
    for source in (server._install, *package.parent.glob(f"{package.name}.libs"), *package.glob(".dylibs")):
        shutil.copytree(source, private / source.relative_to(package.parent))
    server._install = private / package.name / server._install.name
    server.start()
    yield server
    server.close()


@pytest.fixture(scope="module")
def valkey(postgres):
    server = Valkey(postgres.folder.with_name("valkey"))
    server.start()
    yield server
    server.close()


def test_they_run_under_a_private_folder_and_leave_its_mode_alone(private, postgres, valkey):
    run_sql(postgres.url, "CREATE EXTENSION IF NOT EXISTS vector")
    assert run_sql(postgres.url, "SELECT vector_dims('[0,3]'::vector)") == 2
    assert run_sql(postgres.url, "SHOW fsync") == "on"
    with redis.Redis.from_url(valkey.url) as client:
        assert client.set("lock", "mine", nx=True)
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


def test_they_listen_on_no_port(postgres, valkey):
    assert run_sql(postgres.url, "SHOW listen_addresses") == ""
    assert psutil.Process(valkey.pid).net_connections("inet") == []


@only_as_root
def test_another_user_cannot_reach_them(servers):
    servers.folder.chmod(0o755)
    paths = [
        servers.postgres.socket_folder / ".s.PGSQL.5432",
        f"/proc/{servers.postgres.pid}/cwd/.s.PGSQL.5432",
        servers.redis.url.removeprefix("unix://"),
    ]
    script = (
        "for path in sys.argv[1:]: print(errno.errorcode[socket.socket(socket.AF_UNIX).connect_ex(path)])"
    )
    assert as_nobody("import errno, socket", script, *paths).stdout.split() == ["EACCES"] * 3


@only_as_root
def test_they_run_for_an_ordinary_user():
    setup = """
import pathlib, shutil, tempfile
from app.local import postgres, scratch, unprivileged
home = pathlib.Path(tempfile.mkdtemp(dir="/tmp"))
server = postgres.Postgres(home / "my data")
copies = scratch.Scratch(home)
server._install = unprivileged.reachable_install(server._install, copies)
if child := os.fork():
    os.waitpid(child, 0); copies.remove(); shutil.rmtree(home); sys.exit()
os.chown(home, 65534, 65534)
"""
    result = as_nobody(setup, "server.start(); print(server.running); server.close()")
    assert result.stdout.strip() == "True", result.stderr


def test_data_survives_a_kill_even_if_the_process_id_is_reused(postgres):
    run_sql(postgres.url, "CREATE TABLE kept AS SELECT 7 AS number")
    postgres.kill()
    pid_file = postgres.folder / "data" / "postmaster.pid"
    pid_file.write_text("1\n" + pid_file.read_text().partition("\n")[2])
    postgres.start()
    assert run_sql(postgres.url, "SELECT number FROM kept") == 7


@only_as_root
def test_root_does_not_take_over_another_users_folder(tmp_path):
    with DataDir(tmp_path) as folder:
        os.chown(tmp_path / "antiecho.lock", NOBODY, NOBODY)
        with pytest.raises(SetupError, match=f"belongs to user {NOBODY}"):
            folder.try_claim(serving=True)


def test_a_folder_of_something_else_is_refused_and_kept(tmp_path):
    server = Postgres(tmp_path / "postgres")
    notes = server.folder / "data" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(SetupError, match="--data-dir"):
        server.start()
    server.close()
    assert notes.read_text() == "mine"
