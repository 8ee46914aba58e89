import re

import pytest

from app.settings import ENV_PREFIX, Settings
from tests.deployment.compose import ROOT, compose_services

EXAMPLE = re.sub(r"(?m)^#(?=[A-Z_]+=)", "", (ROOT / ".env.example").read_text())


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return compose_services(tmp_path_factory.mktemp("compose"))


def test_only_the_proxy_is_published_and_only_on_loopback(services):
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert list(published) == ["proxy"]
    assert [port["host_ip"] for port in published["proxy"]] == ["127.0.0.1"]
    assert list(services["postgres"]["networks"]) == list(services["redis"]["networks"]) == ["storage"]


def test_every_lasting_service_has_a_health_check_and_ours_wait_for_the_migration(services):
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    for role in ("api", "worker", "beat"):
        assert services[role]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"


def test_the_env_file_reaches_the_containers_but_cannot_point_them_at_localhost(tmp_path):
    services = compose_services(tmp_path, EXAMPLE + "POSTGRES_PASSWORD='p@ss/word'\n")
    api = services["api"]["environment"]
    assert api["PGPASSWORD"] == services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "p@ss/word"
    assert api["ANTIECHO_SUMMARY_MODEL"] == "gpt-4o-mini"
    assert "@postgres:" in api["ANTIECHO_DATABASE_URL"]


def test_the_example_names_only_real_settings(tmp_path):
    (tmp_path / ".env").write_text(EXAMPLE)
    assert Settings(_env_file=tmp_path / ".env").summary_model == "gpt-4o-mini"
    for name in re.findall(rf"(?m)^{ENV_PREFIX}(\w+?)(?:__\w+)?=", EXAMPLE):
        assert name.lower() in Settings.model_fields


def test_the_image_does_not_run_as_root():
    assert re.findall(r"(?m)^USER (\S+)", (ROOT / "Dockerfile").read_text())[-1] not in ("root", "0")
