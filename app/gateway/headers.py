"""What crosses the gateway beside a body: the path, and the headers in each direction."""

from urllib.parse import quote

from fastapi import Request

from app.llm.client import CREDENTIAL_HEADERS, Headers, Upstream, UpstreamRequest
from app.storage.repositories.api_keys import KEY_MARK
from app.web.auth import OWN_KEY_HEADER
from app.web.calls import caller_of

_HOP_BY_HOP = b"""
    connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade content-length
""".split()
_OWN = b"""
    idempotency-key x-history x-max-context-tokens x-on-echo x-on-busy x-mode x-session-id x-thread-id
    x-user-id x-turn-id x-echo x-echo-attempts x-stopped x-recorded idempotent-replayed
""".split()
_NOT_SENT = frozenset([*_HOP_BY_HOP, *_OWN, *b"host cookie accept-encoding expect".split(), OWN_KEY_HEADER])
# The last two would tell a client things about Antiecho's own address.
_NOT_RETURNED = frozenset(
    [
        *_HOP_BY_HOP,
        *_OWN,
        *b"set-cookie content-encoding date server alt-svc strict-transport-security".split(),
    ]
)
_CREDENTIALS = frozenset(map(str.encode, CREDENTIAL_HEADERS))
_KEY_MARK = KEY_MARK.encode()


def forwarded(request: Request, upstream: Upstream, path: str, content: bytes) -> UpstreamRequest:
    """The caller's request, for the provider. No Antiecho key is ever in it."""
    headers = _without(request.scope["headers"], _NOT_SENT)
    caller = caller_of(request)
    passes_key = caller.brings_provider_key or (caller.is_open_mode and not upstream.has_key)
    own_key = [
        (name, value)
        for name, value in headers
        if passes_key and name in _CREDENTIALS and value.strip() and _KEY_MARK not in value
    ]
    others = [(name, value) for name, value in headers if name not in _CREDENTIALS]
    path, query = _upstream_path(request, upstream, path), request.scope["query_string"]
    return UpstreamRequest(request.method, path, content, others + own_key, query, bool(own_key))


def returned(headers: Headers) -> list[tuple[bytes, bytes]]:
    return _without(headers, _NOT_RETURNED)


def _upstream_path(request: Request, upstream: Upstream, path: str) -> str:
    """A deployment goes on only to an Azure address that has them. Any other takes the body's `model`."""
    deployment = request.path_params.get("base", "").partition("/deployments/")[2]
    if deployment.strip(".") and upstream.base_path.endswith("/openai"):
        return f"deployments/{quote(deployment, safe='')}/{path}"
    return path


def _without(headers: Headers, names: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    listed = b",".join(value for name, value in headers if name == b"connection")
    dropped = names.union(name.strip() for name in listed.lower().split(b","))
    return [(name, value) for name, value in headers if name not in dropped]
