"""PgBouncer and nginx, as processes on loopback."""

import os
import re
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from app.local.process import Child, wait_until
from tests.deployment.compose import ROOT
from tests.support.servers import free_port, require_program


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _listening(child, port):
    child.start()
    try:
        wait_until(lambda: not child.running or accepts(port), 60)
        assert child.running, child.log()
        yield
    finally:
        child.kill()


@contextmanager
def pgbouncer(postgres, database, password):
    """In transaction mode, with few server connections, so that clients do share them. Yields its URL."""
    program, port = require_program("pgbouncer"), free_port()
    as_root = os.geteuid() == 0
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        (folder / "users.txt").write_text(f'"antiecho" "{password}"\n')
        # PgBouncer refuses root. It then runs as Postgres does: its user, and from inside its folder.
        sockets = "/proc/self/cwd" if as_root else postgres.socket_folder
        user = postgres.socket_folder.stat().st_uid if as_root else None
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\nantiecho = host={sockets} dbname={database}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        for path in (folder, *folder.iterdir()) if user else ():
            os.chown(path, user, user)
        command = [program, folder / "pgbouncer.ini"]
        with _listening(Child("pgbouncer", command, {}, folder / "log", postgres.socket_folder, user), port):
            yield f"postgresql://antiecho@127.0.0.1:{port}/antiecho"


@contextmanager
def nginx(folder, api_url):
    """With deploy/nginx.conf, changed only in its addresses. Yields its URL."""
    program, port = require_program("nginx"), free_port()
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}").replace("http://api:8000", api_url)
    site = re.sub(r"resolver .*;", "", site)  # Docker's DNS is not here
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}}\nhttp {{\n{temp_paths}{site}}}\n"
    )
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with _listening(Child("nginx", command, {}, folder / "nginx.log"), port):
        yield f"http://127.0.0.1:{port}"
