"""Serves the console's files. They are read once, so no request names a path on disk."""

from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from fastapi import HTTPException, Request, Response

_FOLDER = Path(__file__).parent / "static"
# The system's own table of types can be wrong about modules, which browsers then refuse.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _Asset(NamedTuple):
    content: bytes
    media_type: str
    etag: str


def _read(path: Path) -> _Asset:
    content = path.read_bytes()
    return _Asset(content, _MEDIA_TYPES[path.suffix], f'"{sha256(content).hexdigest()[:32]}"')


_ASSETS = {
    path.relative_to(_FOLDER).as_posix(): _read(path)
    for path in _FOLDER.rglob("*")
    if path.suffix in _MEDIA_TYPES
}


def asset_response(request: Request, name: str) -> Response:
    if (asset := _ASSETS.get(name)) is None:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    headers = _HEADERS | {"ETag": asset.etag}
    if request.headers.get("If-None-Match") == asset.etag:
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(asset.content, headers=headers, media_type=asset.media_type)
