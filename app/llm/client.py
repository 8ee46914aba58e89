"""The HTTP client of a provider. Its address comes from the settings alone."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import httpx2
from pydantic import SecretStr

from app.errors import SetupError
from app.llm.errors import (
    UpstreamNotConfigured,
    UpstreamReplyCut,
    UpstreamReplyInvalid,
    UpstreamTimedOut,
    UpstreamUnreachable,
)
from app.settings import Settings

Headers = Sequence[tuple[bytes, bytes]]

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LAST_BYTES_SECONDS = 0.25
_STREAM_OVERHEAD = 4  # every token of a stream comes in its own envelope
_BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")


class UpstreamRequest(NamedTuple):
    """`path` is below the base URL. It and `query` are percent-encoded."""

    method: str
    path: str
    content: bytes = b""
    headers: Headers = ()
    query: bytes = b""
    has_own_key: bool = False  # the caller's provider key is among the headers
    stream: AsyncIterator[bytes] | None = None  # in place of `content`


class UpstreamResponse:
    def __init__(self, response: httpx2.Response, settings: Settings) -> None:
        self._response = response
        self._settings = settings
        self.status = response.status_code
        self.headers: Headers = [(name.lower(), value) for name, value in response.headers.raw]
        self.is_success = response.is_success
        self.is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def pieces(self) -> AsyncGenerator[bytes]:
        try:
            async for piece in self._response.aiter_bytes():
                yield piece
        except httpx2.ReadTimeout:
            raise UpstreamTimedOut(self._settings.upstream_timeout_seconds) from None
        except httpx2.RequestError as error:
            raise UpstreamReplyCut from error

    async def read(self) -> bytes:
        data = bytearray()
        async for piece in self.pieces():
            data += piece
            if len(data) > self._settings.max_body_bytes:
                raise UpstreamReplyInvalid("is larger than ANTIECHO_MAX_BODY_BYTES")
        return bytes(data)

    async def events(self) -> AsyncGenerator[bytes]:
        """Server-sent events byte for byte, comments included, which a parser would drop."""
        pending = bytearray()
        async for piece in self.pieces():
            if self._response.num_bytes_downloaded > _STREAM_OVERHEAD * self._settings.max_body_bytes:
                raise UpstreamReplyInvalid("does not end")
            searched = max(0, len(pending) - 3)
            pending += piece
            while end := _BLANK_LINE.search(pending, searched):
                event, searched = bytes(pending[: end.end()]), 0
                del pending[: len(event)]
                yield event
        if pending:
            yield bytes(pending)


async def last_events(events: AsyncIterator[bytes]) -> list[bytes]:
    """Only a response that was read to its end leaves its connection for the next request."""
    rest = []
    with suppress(TimeoutError, UpstreamReplyCut):
        async with asyncio.timeout(_LAST_BYTES_SECONDS):
            async for event in events:
                rest.append(event)
    return rest


class Upstream:
    """Every failure to get a response is an `UpstreamProblem`."""

    def __init__(
        self,
        settings: Settings,
        url_setting: str,
        url: str | None,
        credentials: Mapping[str, str],
        extra_headers: Mapping[str, str],
    ) -> None:
        self._settings = settings
        self._url_setting = url_setting
        self._base = _base_url(url, url_setting) if url else None
        self._credentials = credentials
        self._extra_headers = extra_headers

    @classmethod
    def openai(cls, settings: Settings) -> "Upstream":
        key = _revealed(settings.upstream_api_key)
        credentials = {"Authorization": f"Bearer {key}"} if key else {}
        extra = {name: _revealed(value) for name, value in settings.upstream_headers.items()}
        if key and (settings.upstream_url or "").partition("?")[0].rstrip("/ ").endswith("/openai"):
            credentials["api-key"] = key  # Azure's deployments take a key only in this header
        return cls(settings, "ANTIECHO_UPSTREAM_URL", settings.upstream_url, credentials, extra)

    @classmethod
    def anthropic(cls, settings: Settings) -> "Upstream":
        """Anthropic's SDK takes its address without `/v1`, and other clients take it with."""
        key, url = _revealed(settings.anthropic_api_key), settings.anthropic_url
        if url:
            address, mark, query = url.strip().partition("?")
            url = f"{address.rstrip('/').removesuffix('/v1')}/v1{mark}{query}"
        return cls(settings, "ANTIECHO_ANTHROPIC_URL", url, {"x-api-key": key} if key else {}, {})

    @property
    def has_key(self) -> bool:
        return bool(self._credentials)

    @property
    def base_path(self) -> str:
        return self._base.path.rstrip("/") if self._base else ""

    def require_configured(self) -> None:
        self._configured_base()

    @asynccontextmanager
    async def send(self, request: UpstreamRequest) -> AsyncIterator[UpstreamResponse]:
        """Leaving the block closes the connection, unless the response was read to its end."""
        built = self._built(request)
        try:
            response = await self._http.send(built, stream=True)
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise UpstreamTimedOut(self._settings.upstream_timeout_seconds) from None
        except httpx2.RequestError as error:
            raise UpstreamUnreachable(error, self._url_setting) from error
        try:
            yield UpstreamResponse(response, self._settings)
        finally:
            await response.aclose()

    def warm_up(self) -> None:
        """Loads the certificates, which would otherwise stall the first request."""
        if self._base is not None:
            _ = self._http

    async def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            await http.aclose()

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        base, settings = self._configured_base(), self._settings
        direct = {f"all://{base.netloc.decode()}": None} if base.host in _LOOPBACK else {}
        return httpx2.AsyncClient(
            timeout=httpx2.Timeout(
                settings.upstream_timeout_seconds, connect=settings.upstream_connect_seconds
            ),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30),
            mounts=direct,  # a proxy from the environment can't reach this machine's loopback
        )

    def _configured_base(self) -> httpx2.URL:
        if self._base is None:
            raise UpstreamNotConfigured(self._url_setting)
        return self._base

    def _built(self, request: UpstreamRequest) -> httpx2.Request:
        """By hand, so that no cookie of one caller's reply goes out with another's request."""
        base = self._configured_base()
        headers = httpx2.Headers(list(request.headers))
        own = {*map(str.lower, headers), *CREDENTIAL_HEADERS} if request.has_own_key else set()
        headers.update(
            {name: value for name, value in self._extra_headers.items() if name.lower() not in own}
        )
        if not request.has_own_key:
            headers.update(self._credentials)
        headers.setdefault("User-Agent", "antiecho")
        target = base.raw_path.partition(b"?")[0].rstrip(b"/") + b"/" + request.path.encode()
        if query := b"&".join(filter(None, (base.query, request.query))):
            target += b"?" + query
        return httpx2.Request(
            request.method,
            base.copy_with(raw_path=target),
            headers=headers,
            content=request.stream or request.content or None,
            extensions={"timeout": self._http.timeout.as_dict()},
        )


def _revealed(secret: SecretStr | None) -> str:
    return secret.get_secret_value().strip() if secret else ""


def _base_url(url: str, setting: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        parsed = httpx2.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    raise SetupError(f"{setting} is not valid: it must start with http:// or https://.")
