import asyncio

import pytest

from app.errors import SetupError
from app.settings import Settings
from app.web.open_mode import check_bind
from tests.support.sessions import ok, problem

NO_DATABASE = "postgresql:///none?host=/nonexistent"


async def test_the_machines_own_requests_are_served(site):
    for headers in (
        {"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"},
        {"Host": "[::1]:8000", "Origin": "http://localhost:8000"},
        {"Host": "LOCALHOST"},
        {"Authorization": "Bearer sk-for-the-upstream"},
    ):
        ok(await site.client(**headers).get("/api/admin/parked-jobs"))
    ok(await site.client(peer="::ffff:127.0.0.1").get("/api/sessions"))


@pytest.mark.parametrize("path", ["/api/sessions", "/metrics"])
async def test_foreign_requests_are_refused(site, path):
    hosts = ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "evil@localhost", "[", ""]
    origins = [
        "https://evil.example:8000",
        "null",
        "http://localhost:3000",
        "http://localhost:8000.evil.example",
    ]
    for options in (
        {"peer": "203.0.113.9"},
        *({"Host": host} for host in hosts),
        *({"Origin": origin} for origin in origins),
    ):
        problem(await site.client(**options).get(path), 403, "not_local")


async def test_an_outage_opens_nothing_and_health_checks_still_answer(make_site):
    site = make_site(database_url=NO_DATABASE)
    problem(await site.client().get("/api/sessions"), 503, "storage_unavailable")
    probe = site.client(peer="203.0.113.9")
    ok(await probe.get("/healthz"))
    problem(await probe.get("/readyz"), 503, "storage_unavailable")
    assert "antiecho_database_up 0.0" in (await probe.get("/metrics")).text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "203.0.113.9"])
async def test_binding_beyond_loopback_needs_a_key(site, keyless_database_url, host):
    settings = Settings(database_url=keyless_database_url, _env_file=None)
    with pytest.raises(SetupError, match="antiecho keys create"):
        await asyncio.to_thread(check_bind, settings, host)
    await site.tenant()
    await asyncio.to_thread(check_bind, settings, host)


async def test_without_a_database_only_loopback_may_be_bound():
    settings = Settings(database_url=NO_DATABASE, _env_file=None)
    for host in ("127.0.0.1", "localhost", "::1"):
        check_bind(settings, host)
    with pytest.raises(SetupError, match="ANTIECHO_DATABASE_URL"):
        await asyncio.to_thread(check_bind, settings, "0.0.0.0")
