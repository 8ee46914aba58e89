"""Until a key has been created the service is open, and so it serves its own machine only."""

import socket
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from app.errors import SetupError
from app.settings import Settings
from app.storage.database import run_once
from app.storage.repositories.api_keys import count_keys


def check_bind(settings: Settings, host: str) -> None:
    if not _binds_loopback_only(host) and not run_once(settings, count_keys).created:
        raise SetupError(
            f"Won't listen on {host or 'every address'} without an API key: anyone could read every session. "
            "Create one with `antiecho keys create --tenant NAME`, or leave --host at 127.0.0.1."
        )


def why_foreign(scope: Scope, headers: dict[bytes, bytes]) -> str | None:
    """None for a request of this machine's own. Host stops DNS rebinding, and Origin other sites' pages."""
    peer = scope.get("client")
    return _why_foreign(peer[0] if peer else None, headers.get(b"host"), headers.get(b"origin"))


@lru_cache(maxsize=64)
def _why_foreign(peer: str | None, host: bytes | None, origin: bytes | None) -> str | None:
    if peer is not None and not _is_loopback(peer):
        return "This request comes from another machine"
    port = None if host is None else _local_port(b"http://" + host)
    if host is not None and port is None:
        return "The Host header does not name this machine"
    if origin is not None and (port is None or _local_port(origin) != port):
        return "The Origin header names another site"
    return None


def _local_port(url: bytes) -> int | None:
    """The URL's port (0 if it gives none), or None unless it is a bare loopback address."""
    try:
        parts = urlsplit(url.decode("ascii"))
        name, port = parts.hostname or "", parts.port or 0
    except ValueError:
        return None
    is_bare = parts.username is None and not (parts.path or parts.query or parts.fragment)
    return port if is_bare and (name == "localhost" or _is_loopback(name)) else None


def _is_loopback(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def _binds_loopback_only(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    except (OSError, ValueError):
        raise SetupError(f"Can't listen on {host}: it is not an address. Check --host.") from None
    return all(_is_loopback(str(address[0])) for *_, address in found)
