import re
from uuid import uuid4

import pytest

from app.errors import InvalidRequest
from app.storage.repositories.api_keys import create_key, list_keys, revoke_key
from app.web import auth as keyring
from app.web.auth import is_public
from tests.support.sessions import SessionClient, eventually, ok, problem


def operations(site):
    for path, methods in site.app.openapi()["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def filled(path, **values):
    return re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "1"), path)


async def test_every_route_but_the_public_ones_needs_a_key(site):
    await site.tenant()
    for method, path, operation in operations(site):
        response = await site.client().request(method, filled(path))
        assert (response.status_code == 401) == bool(operation["security"]), path
        assert is_public(path) != (path.startswith(("/api/", "/v1"))), path


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer wrong", "Bearer aek_0", "Basic {key}", "{key}", "Bearer {key}0"]
)
async def test_a_wrong_key_is_refused(site, header):
    key = await create_key(site.database, "acme")
    response = await site.client(Authorization=header.format(key=key)).get("/api/sessions")
    problem(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"
    assert key not in response.text


async def test_the_gateway_refuses_in_openais_format(site):
    await site.tenant()
    assert ok(await site.client().post("/v1/chat/completions"), 401)["error"]["code"] == "unauthorized"


async def test_a_new_key_works_at_once_and_from_anywhere(site):
    ok(await site.client().get("/api/sessions"))
    key = await create_key(site.database, uuid4().hex)
    remote = site.client(peer="203.0.113.9", Host="chat.example", Authorization=f"bearer {key}")
    assert ok(await remote.get("/api/sessions"))["items"] == []


async def test_revoking_the_last_key_shuts_everyone_out(site):
    key = await create_key(site.database, "acme")
    client = site.client(key)
    ok(await client.get("/api/sessions"))
    await revoke_key(site.database, key)

    async def is_refused():
        return (await client.get("/api/sessions")).status_code == 401

    await eventually(is_refused)
    problem(await site.client().get("/api/sessions"), 401, "unauthorized")


async def test_a_process_that_saw_keys_never_opens_again(site):
    ok(await (await site.tenant()).get("/api/sessions"))
    await site.database.execute("DELETE FROM api_keys")
    problem(await site.client("aek_forces_a_reload").get("/api/sessions"), 401, "unauthorized")


async def test_a_copy_of_the_keys_that_is_too_old_is_not_trusted(site, monkeypatch):
    key = await create_key(site.database, "acme")
    ok(await site.client(key).get("/api/sessions"))
    await revoke_key(site.database, key)
    monkeypatch.setattr(keyring, "_TRUSTED_SECONDS", 0)
    problem(await site.client(key).get("/api/sessions"), 401, "unauthorized")


async def test_admin_routes_need_an_admin_key(site):
    user, admin = await site.tenant(), await site.tenant(is_admin=True)
    for method, path, _ in operations(site):
        if "/admin/" in path:
            problem(await user.request(method, filled(path)), 403, "admin_key_required")
    ok(await admin.get("/api/admin/parked-jobs"))


@pytest.mark.parametrize("has_namesake", [False, True])
async def test_no_route_reaches_another_tenants_session(site, has_namesake):
    owner = SessionClient(await site.tenant())
    turn = await owner.record("The code word is tangerine.", "Noted: tangerine.", key="first")
    stranger = await site.tenant(is_admin=True)
    bodies = [{}, {"turn_id": turn["id"]}, {"turn_ids": [turn["id"]]}, {"lease_id": "l", "output": "x"}]

    async def answers(session_id, turn_id):
        if has_namesake:
            await SessionClient(stranger, session_id).record("Hello.", "Good day.", key="first")
        found = []
        for method, path, _ in operations(site):
            if "{sid}" in path and "/v1/" not in path:
                for body in bodies if method == "POST" else [None]:
                    url = filled(path, sid=session_id, turn_id=turn_id, name="list_context")
                    response = await stranger.request(method, url, json=body)
                    assert "tangerine" not in response.text, path
                    found.append((method, path, response.status_code))
        return found

    assert await answers(owner.id, turn["id"]) == await answers(uuid4().hex, str(uuid4()))
    assert await owner.turns() == [turn]


async def test_lists_and_totals_hold_only_the_tenants_own(site):
    await SessionClient(await site.tenant()).record("Hello.", "Good day.")
    stranger = await site.tenant(is_admin=True)
    assert ok(await stranger.get("/api/sessions"))["items"] == []
    assert ok(await stranger.get("/api/totals"))["turns"] == 0


async def test_a_key_is_stored_only_as_a_hash(site):
    key = await create_key(site.database, "acme")
    row = await site.database.fetchrow("SELECT * FROM api_keys")
    assert key[12:] not in str(dict(row))


async def test_a_key_is_revoked_by_its_id_or_prefix_and_by_nothing_less(site):
    for _ in range(2):
        await create_key(site.database, "acme")
    first, second = await list_keys(site.database)
    for name in ("", "aek_", "%", first.prefix + "0", "\x00", "\udc80"):
        with pytest.raises(InvalidRequest, match="No key has"):
            await revoke_key(site.database, name)
    assert (await revoke_key(site.database, str(first.id))).id == first.id
    assert (await revoke_key(site.database, second.prefix)).id == second.id


@pytest.mark.parametrize("name", ["", " acme", "a/b", "a\x1b[2J", "\udc80", "x" * 101])
async def test_a_tenant_needs_a_usable_name(site, name):
    with pytest.raises(InvalidRequest, match="tenant's name"):
        await create_key(site.database, name)
