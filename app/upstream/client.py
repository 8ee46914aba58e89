"""The client of the model's server. Its address comes from the settings alone."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote

import httpx2

from app.errors import InvalidRequest, SetupError
from app.messages import codec
from app.messages.shapes import fault_of
from app.offload import run_sized
from app.settings import Settings
from app.upstream.chunks import Json, choice_of, chunks_of
from app.upstream.errors import (
    UpstreamNotConfigured,
    UpstreamRefused,
    UpstreamReplyCut,
    UpstreamReplyInvalid,
    UpstreamTimedOut,
    UpstreamUnreachable,
)

_KEPT_ERROR_HEADERS = ("content-type", "retry-after", "x-should-retry", "x-request-id", "x-ratelimit-")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LAST_BYTES_SECONDS = 0.25
_STREAM_OVERHEAD = 4  # every token of a stream comes in its own envelope


class Upstream:
    """Every failure is an `UpstreamProblem`. `caller_key` is used only if the settings name no key."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base = _base_url(settings.upstream_url) if settings.upstream_url else None

    @property
    def is_configured(self) -> bool:
        return self._base is not None

    async def complete(self, body: Json, caller_key: str | None = None) -> Json:
        """One chat completion, with a valid message in `choices[0]`."""
        async with self._answer("chat/completions", body, caller_key) as response:
            return checked_completion(await self._json(response))

    async def stream(self, body: Json, caller_key: str | None = None) -> AsyncGenerator[Json]:
        """The chunks of one chat completion. Use it under `contextlib.aclosing`."""
        async with self._answer("chat/completions", body, caller_key) as response:
            if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                for chunk in chunks_of(checked_completion(await self._json(response))):
                    yield chunk
                return
            events = aiter(httpx2.EventSource(response, self._settings.max_body_bytes))
            while (data := await self._next_data(events)) is not None:
                if response.num_bytes_downloaded > _STREAM_OVERHEAD * self._settings.max_body_bytes:
                    raise UpstreamReplyInvalid("does not end")
                yield _object_in(data)

    async def models(self, name: str | None = None, caller_key: str | None = None) -> Json:
        """The list of models, or one of them."""
        if name is not None and {".", ".."} & set(name.split("/")):
            raise InvalidRequest("That is not the name of a model. List them with GET /v1/models.")
        path = "models" if name is None else f"models/{quote(name, safe='/:')}"
        async with self._answer(path, None, caller_key) as response:
            return await self._json(response)

    def warm_up(self) -> None:
        """Loads the certificates, which would otherwise stall the first request."""
        if self.is_configured:
            _ = self._http

    async def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            await http.aclose()

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        assert self._base is not None
        direct = {f"all://{self._base.netloc.decode()}": None} if self._base.host in _LOOPBACK else {}
        return httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=self._settings.upstream_connect_seconds),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30),
            mounts=direct,  # a proxy from the environment can't reach this machine's loopback
        )

    @asynccontextmanager
    async def _answer(
        self, path: str, body: Json | None, caller_key: str | None
    ) -> AsyncIterator[httpx2.Response]:
        request = self._request(path, body, caller_key)
        try:
            async with self._in_time():
                response = await self._http.send(request, stream=True)
        except httpx2.RequestError as error:
            raise UpstreamUnreachable(error) from error
        try:
            if response.is_error:
                kept = {k: v for k, v in response.headers.items() if k.startswith(_KEPT_ERROR_HEADERS)}
                raise UpstreamRefused(response.status_code, await self._read(response), kept)
            if not response.is_success:
                raise UpstreamReplyInvalid("is a redirect")
            yield response
        except httpx2.RequestError as error:
            raise UpstreamReplyCut from error
        finally:
            await response.aclose()

    def _request(self, path: str, body: Json | None, caller_key: str | None) -> httpx2.Request:
        if self._base is None:
            raise UpstreamNotConfigured
        own_key = self._settings.upstream_api_key
        key = own_key.get_secret_value().strip() if own_key else caller_key
        headers = {b"Content-Type": b"application/json", b"User-Agent": b"antiecho"}
        if key:
            headers[b"Authorization"] = f"Bearer {key}".encode()
        # Built by hand, so that no cookie of one caller's reply goes out with another's request.
        return httpx2.Request(
            "GET" if body is None else "POST",
            self._base.copy_with(path=f"{self._base.path.rstrip('/')}/{path}"),
            headers=headers,
            content=None if body is None else codec.encode(body),
            extensions={"timeout": self._http.timeout.as_dict()},
        )

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        seconds = self._settings.upstream_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise UpstreamTimedOut(seconds) from None

    async def _read(self, response: httpx2.Response) -> bytes:
        data = bytearray()
        async with self._in_time():
            async for piece in response.aiter_bytes():
                data += piece
                if len(data) > self._settings.max_body_bytes:
                    raise UpstreamReplyInvalid("is larger than ANTIECHO_MAX_BODY_BYTES")
        return bytes(data)

    async def _json(self, response: httpx2.Response) -> Json:
        data = await self._read(response)
        return await run_sized(len(data), lambda: _object_in(data))

    async def _next_data(self, events: AsyncIterator[httpx2.ServerSentEvent]) -> str | None:
        async with self._in_time():
            async for event in events:
                if event.data.startswith("[DONE]"):
                    break
                if event.data.strip():
                    return event.data
        # Only a response that was read to its end leaves its connection for the next request.
        with suppress(TimeoutError, httpx2.RequestError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                async for _ in events:
                    pass
        return None


def checked_completion(completion: Json) -> Json:
    message = choice_of(completion).get("message")
    if not isinstance(message, dict):
        raise UpstreamReplyInvalid("holds no message")
    message["role"] = message.get("role") or "assistant"
    if fault := fault_of(message):
        raise UpstreamReplyInvalid(f"holds a message that {fault}")
    return completion


def _object_in(data: bytes | str) -> Json:
    try:
        value = codec.parse(data)
    except InvalidRequest:
        value = None
    if not isinstance(value, dict):
        raise UpstreamReplyInvalid("is not a JSON object")
    if value.get("error"):  # sent under status 200, once the server has begun its answer
        raise UpstreamRefused(
            HTTPStatus.BAD_GATEWAY, codec.encode(value), {"content-type": "application/json"}
        )
    return value


def _base_url(setting: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(setting.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    raise SetupError("ANTIECHO_UPSTREAM_URL is not valid: it must start with http:// or https://.")
