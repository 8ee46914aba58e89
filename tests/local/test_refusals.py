import socket

import pytest

from tests.local.commands import refusal, run
from tests.support.servers import run_sql


def test_a_taken_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in refusal(run("serve", "--port", port, cwd=tmp_path))


def test_a_data_folder_that_is_a_file(tmp_path):
    (tmp_path / "notes").touch()
    assert "as the data folder" in refusal(run("serve", "--data-dir", "notes", cwd=tmp_path))


def test_a_database_without_pgvector(servers, tmp_path):
    url = servers.create_database()
    run_sql(url, "CREATE ROLE without_extensions LOGIN")
    env = servers.env(url.replace("antiecho@", "without_extensions@"))
    assert "pgvector" in refusal(run("serve", "--port", 0, cwd=tmp_path, **env))


@pytest.mark.parametrize("command", ["api", "worker", "migrate"])
def test_a_role_without_its_database(command, tmp_path):
    assert "ANTIECHO_DATABASE_URL is not set" in refusal(run(command, cwd=tmp_path))


def test_a_bad_redis_url_without_its_password(tmp_path):
    line = refusal(run("serve", cwd=tmp_path, ANTIECHO_REDIS_URL="redis://user:secret/part@127.0.0.1"))
    assert "ANTIECHO_REDIS_URL is not valid" in line and "secret" not in line


def test_a_bad_setting_in_the_env_file(tmp_path):
    (tmp_path / ".env").write_text("ANTIECHO_POOL_SIZE=many\n")
    assert "ANTIECHO_POOL_SIZE is not valid" in refusal(run("serve", cwd=tmp_path))
