"""The HTTP client of a provider. Its address comes from the settings alone."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, cached_property
from io import BytesIO
from ssl import SSLContext
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from pydantic import SecretStr
from yarl import URL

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
_LONGEST_HEADER_BYTES = 64 * 1024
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
    def __init__(self, response: aiohttp.ClientResponse, settings: Settings) -> None:
        self._content = response.content
        self._settings = settings
        self.status = response.status
        self.headers: Headers = [(name.lower(), value) for name, value in response.raw_headers]
        self.is_success = 200 <= response.status < 300
        self.is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def pieces(self) -> AsyncGenerator[bytes]:
        try:
            while piece := await self._content.readany():
                yield piece
        except (aiohttp.ClientError, HttpProcessingError) as error:
            # The reader raises before it hands over what came first, such as the provider's error event.
            self._content.set_exception(None)  # type: ignore[arg-type]
            if rest := self._content.read_nowait():
                yield rest
            if isinstance(error, aiohttp.SocketTimeoutError):
                raise UpstreamTimedOut(self._settings.upstream_timeout_seconds) from None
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
            if self._content.total_bytes > _STREAM_OVERHEAD * self._settings.max_body_bytes:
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
        seconds = self._settings.upstream_timeout_seconds
        try:
            # The client's own timer starts only when the provider has taken the whole body.
            async with asyncio.timeout(None if request.stream else seconds):
                response = await self._http.request(
                    request.method,
                    self._url_of(request),
                    headers=self._headers_of(request),
                    data=request.stream or (BytesIO(request.content) if request.content else None),
                    allow_redirects=False,
                )
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
                raise UpstreamTimedOut(seconds) from None
            raise UpstreamUnreachable(error, self._url_setting) from error
        try:
            yield UpstreamResponse(response, self._settings)
        finally:
            response.release()

    def warm_up(self) -> None:
        """Loads the certificates, which would otherwise stall the first request."""
        if self._base is not None:
            _tls_context()

    async def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            await http.close()

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        settings = self._settings
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30, ssl=_tls_context()),
            timeout=aiohttp.ClientTimeout(
                connect=settings.upstream_connect_seconds, sock_read=settings.upstream_timeout_seconds
            ),
            proxy=_proxy_for(self._configured_base()),
            cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookie must not go out with another's request
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            max_field_size=_LONGEST_HEADER_BYTES,
        )

    def _configured_base(self) -> URL:
        if self._base is None:
            raise UpstreamNotConfigured(self._url_setting)
        return self._base

    def _url_of(self, request: UpstreamRequest) -> URL:
        base = self._configured_base()
        url = f"{base.origin()}{base.raw_path.rstrip('/')}/{request.path}"
        query = "&".join(filter(None, (base.raw_query_string, request.query.decode(errors="replace"))))
        return URL(f"{url}?{query}" if query else url, encoded=True)

    def _headers_of(self, request: UpstreamRequest) -> CIMultiDict[str]:
        headers = CIMultiDict((name.decode(), _as_text(value)) for name, value in request.headers)
        own = {*map(str.lower, headers), *CREDENTIAL_HEADERS} if request.has_own_key else set()
        headers.update(
            {name: value for name, value in self._extra_headers.items() if name.lower() not in own}
        )
        if not request.has_own_key:
            headers.update(self._credentials)
        if (base := self._configured_base()).user or base.password:
            login = f"{base.user or ''}:{base.password or ''}"
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        headers.setdefault("User-Agent", "antiecho")
        return headers


@cache
def _tls_context() -> SSLContext:
    """It trusts what the providers' own SDKs trust."""
    return httpx2.create_ssl_context()


def _as_text(header: bytes) -> str:
    """The client writes UTF-8, and Node's `fetch` Latin-1."""
    try:
        return header.decode()
    except UnicodeDecodeError:
        return header.decode("latin-1")


def _proxy_for(url: URL) -> str | None:
    """Read once: the client's own `trust_env` does it in a thread for each request."""
    proxies = getproxies()
    if url.host in _LOOPBACK or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _revealed(secret: SecretStr | None) -> str:
    return secret.get_secret_value().strip() if secret else ""


def _base_url(url: str, setting: str) -> URL:
    with suppress(ValueError):
        parsed = URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    raise SetupError(f"{setting} is not valid: it must start with http:// or https://.")
