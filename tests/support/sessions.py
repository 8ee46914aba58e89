"""A short way to talk to one session over HTTP."""

import asyncio
import json
from urllib.parse import quote
from uuid import uuid4

import httpx2

from app.storage.repositories.sessions import SessionRef


def http_client(base_url, **options):
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
    return httpx2.AsyncClient(
        base_url=base_url, timeout=120, limits=limits, trust_env=False, verify=False, **options
    )


def ok(response, status=200):
    assert response.status_code == status, response.text[:2000]
    return response.json()


def problem(response, status, code):
    body = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["code"] == code, body
    assert body["detail"]
    return body


async def eventually(condition, seconds=90):
    """Waits until the async `condition` returns something true, and returns that."""
    async with asyncio.timeout(seconds):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result


class SessionClient:
    def __init__(self, http, session_id=None):
        self.http = http
        self.id = session_id or f"s-{uuid4().hex}"
        self.path = f"/api/sessions/{quote(self.id, safe='')}"
        self.ref = SessionRef("default", self.id)

    def via(self, http):
        return SessionClient(http, self.id)

    async def request(self, method, path="", body=None, key=None, **options):
        headers = {"Content-Type": "application/json"} | ({} if key is None else {"Idempotency-Key": key})
        content = None if body is None else json.dumps(body)  # escapes lone surrogates
        return await self.http.request(method, self.path + path, content=content, headers=headers, **options)

    async def get(self, path="", **params):
        return await self.request("GET", path, params=params)

    async def post(self, path, key=None, **body):
        return await self.request("POST", path, body, key)

    async def submit(self, key=None, **body):
        return await self.post("/turns", key or uuid4().hex, **body)

    async def record(self, input, output, key=None, **body):
        return ok(await self.submit(key, input=input, output=output, **body), 201)

    async def open(self, input, key=None, **body):
        return ok(await self.submit(key, input=input, **body), 201)

    async def complete(self, turn, output, **body):
        return await self.post(
            f"/turns/{turn['id']}/complete", lease_id=turn["lease_id"], output=output, **body
        )

    async def state(self):
        return ok(await self.get())

    async def turns(self, **params):
        return ok(await self.get("/turns", **{"limit": 1000, **params}))["items"]

    async def messages(self, **params):
        return ok(await self.get("/messages", **params))["items"]

    async def events(self):
        """Newest first, each with its drafts."""
        listed = ok(await self.http.get("/api/events", params={"session_id": self.id}))["items"]
        return [ok(await self.http.get(f"/api/events/{item['id']}")) for item in listed]

    async def context(self, **body):
        return ok(await self.post("/context", **body))

    async def echo_check(self, **body):
        return ok(await self.post("/echo-check", **body))

    async def set_policy(self, **policy):
        return ok(await self.request("PATCH", body={"policy": policy}))

    async def caught_up(self):
        """Needs the `worker` fixture."""

        async def idle_state():
            state = await self.state()
            return state if state["pending_jobs"] == 0 else None

        return await eventually(idle_state)
