"""The two clients. They differ only in how they wait and how they close."""

import os
import weakref
from typing import Any, Self, Unpack, cast
from urllib.parse import quote

import httpx2

from antiecho_client._encoding import key_header
from antiecho_client._modes import AsyncIo, Awaiting, Blocking, BlockingIo, Io, operation
from antiecho_client._session import AsyncSession, Session
from antiecho_client._wire import Call, Wire
from antiecho_client.types import Key, Page, PageOptions, SessionListing, UserErased

# Uncapped: turns that wait in line must not use up the connections that the turn ahead needs to finish.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
_ERASE_SECONDS = 600


class _Client:
    _wire: Wire

    @operation
    async def sessions(
        self, *, search: str | None = None, user_id: str | None = None, **page: Unpack[PageOptions]
    ) -> Page[SessionListing]:
        """One page of the tenant's sessions. `search` is a part of their ids."""
        call = Call("GET", "/sessions", query={"search": search, "user_id": user_id, **page})
        return cast(Page[SessionListing], await self._wire.json(call))

    @operation
    async def export_user(self, user_id: str) -> bytes:
        """All of a user's turns, as JSON Lines."""
        return (await self._wire.send(Call("GET", f"{_user_path(user_id)}/export"))).content

    @operation
    async def erase_user(self, user_id: str, *, key: Key | None = None) -> UserErased:
        """Purges the sessions that are theirs alone, and erases their turns in shared ones, for good."""
        call = Call("DELETE", _user_path(user_id), key=key_header(key), wait_seconds=_ERASE_SECONDS)
        return cast(UserErased, await self._wire.json(call))

    @operation
    async def tools(self) -> list[Any]:
        """The context tools, as OpenAI chat tool definitions. `Session.call_tool` runs them."""
        return cast(list[Any], (await self._wire.json(Call("GET", "/tools")))["items"])


class Antiecho(_Client, Blocking):
    """A client that threads may share. It closes its connections when it is no longer used.

    `api_key` defaults to ANTIECHO_API_KEY. `timeout` bounds each request, and `retry_seconds` how long a
    failed one is repeated. An `http_client` of your own, for proxies or certificates, is yours to close.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        retry_seconds: float = 10,
        http_client: httpx2.Client | None = None,
    ) -> None:
        http = http_client or httpx2.Client(limits=_LIMITS)
        io = BlockingIo(http)
        self._wire = _wire(io, url, api_key, timeout, retry_seconds)
        # Tied to `io`, which sessions and turns keep alive after the client itself is dropped.
        self._close_own = None if http_client else weakref.finalize(io, http.close)

    def session(self, session_id: str) -> Session:
        """Sends nothing: a session exists from its first write."""
        return Session(self._wire, session_id)

    def close(self) -> None:
        if self._close_own:
            self._close_own()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAntiecho(_Client, Awaiting):
    """`Antiecho` for one asyncio event loop. Close it with `async with` or `aclose`."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        retry_seconds: float = 10,
        http_client: httpx2.AsyncClient | None = None,
    ) -> None:
        http = http_client or httpx2.AsyncClient(limits=_LIMITS)
        self._wire = _wire(AsyncIo(http), url, api_key, timeout, retry_seconds)
        self._close_own = None if http_client else http.aclose

    def session(self, session_id: str) -> AsyncSession:
        """Sends nothing: a session exists from its first write."""
        return AsyncSession(self._wire, session_id)

    async def aclose(self) -> None:
        if self._close_own:
            await self._close_own()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _user_path(user_id: str) -> str:
    if not user_id:
        raise ValueError("The user id is empty.")
    return "/users/" + quote(user_id, safe="").replace(".", "%2E")  # so that ".." names no other route


def _wire(io: Io, url: str, api_key: str | None, timeout: float, retry_seconds: float) -> Wire:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("The URL must start with http:// or https://, as in http://127.0.0.1:8000.")
    key = (os.environ.get("ANTIECHO_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("The API key holds characters that no key has. Copy it again.")
    return Wire(io, url.rstrip("/"), key, timeout, retry_seconds)
