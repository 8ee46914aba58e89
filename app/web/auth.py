"""Decides who is calling. Every path needs a key unless it is listed here."""

from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from app.errors import StorageUnavailable
from app.storage.api_keys import KEY_MARK
from app.web.calls import OPEN_MODE_CALLER, Caller
from app.web.errors import AdminKeyRequired, KeyRefused, NotLocal
from app.web.keyring import Keyring
from app.web.open_mode import why_foreign

_PUBLIC_PATHS = frozenset(
    ("/", "/console", "/favicon.ico", "/docs", "/openapi.json", "/healthz", "/readyz", "/metrics")
)
_PUBLIC_FOLDERS = ("/console/", "/docs/")
_ADMIN_FOLDER = "/api/admin/"
_KEY_MARK = KEY_MARK.encode()


def is_public(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_FOLDERS)


class Authentication:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if is_public(scope["path"]):
                await self._admit_anyone(scope, headers)
            else:
                caller = scope.setdefault("state", {})["caller"] = await self._identify(scope, headers)
                if not caller.is_admin and scope["path"].startswith(_ADMIN_FOLDER):
                    raise AdminKeyRequired
        await self._app(scope, receive, send)

    async def _identify(self, scope: Scope, headers: dict[bytes, bytes]) -> Caller:
        keyring = self._keyring
        await keyring.keep_fresh()
        key = bearer_key(headers.get(b"authorization", b""))
        known = keyring.find(key)
        if known is None and key.startswith(_KEY_MARK):
            await keyring.catch_up()  # it may have been created a moment ago
            known = keyring.find(key)
        if known is not None:
            return Caller(known.tenant, known.is_admin, is_open_mode=False)
        if keyring.has_had_keys:
            raise KeyRefused(
                "This API key is not known, or was revoked. `antiecho keys list` shows the keys."
                if key
                else "Send an API key as `Authorization: Bearer KEY`. `antiecho keys create` makes one."
            )
        if cause := why_foreign(scope, headers):
            raise NotLocal(cause)
        if key.startswith(_KEY_MARK):
            # Another installation's key. In open mode the gateway would pass it upstream.
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"authorization"]
        return OPEN_MODE_CALLER

    async def _admit_anyone(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        if self._keyring.has_had_keys or not (cause := why_foreign(scope, headers)):
            return
        with suppress(StorageUnavailable):  # health checks must get their own answer in an outage
            await self._keyring.catch_up()
            if not self._keyring.has_had_keys:
                raise NotLocal(cause)


def bearer_key(authorization: bytes) -> bytes:
    scheme, _, key = authorization.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""
