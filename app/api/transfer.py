import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from app.transfer.export import export_session, spooled
from app.transfer.importing import stage_file, store_staged
from app.transfer.schemas import Imported
from app.transfer.staging import Staging
from app.web.calls import Reading, Writing
from app.web.responses import write_response
from app.web.routing import json_router

router = json_router("Export and import")

_JSON_LINES = "application/x-ndjson"
_FILE: dict[str, Any] = {"content": {_JSON_LINES: {"schema": {"type": "string", "format": "binary"}}}}


class _Download(StreamingResponse):
    """Closes `resources` however the download ends."""

    media_type = _JSON_LINES

    def __init__(self, chunks: AsyncIterator[bytes], name: str, resources: AsyncExitStack) -> None:
        disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
        super().__init__(chunks, headers={"Content-Disposition": disposition})
        self._resources = resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resources:
            await super().__call__(scope, receive, send)


@router.get("/export", response_class=Response, responses={200: _FILE})
async def export(call: Reading) -> Response:
    """The whole tree with its ignore flags and the policy, as JSON Lines. Forgotten turns are left out."""
    resources = AsyncExitStack()
    chunks = await resources.enter_async_context(spooled(export_session(call.services.history, call.ref)))
    return _Download(chunks, f"{call.ref.session_id}.jsonl", resources)


@router.post("/import", response_model=Imported, openapi_extra={"requestBody": _FILE | {"required": True}})
async def import_file(call: Writing) -> Response:
    """The body is an export, or a chat transcript. All of it is stored, or nothing."""
    services = call.services
    with TemporaryFile() as upload, TemporaryFile() as spool:
        checksum = await _receive(call.request, upload)
        staging = Staging(spool, services.settings, await services.database.digests())
        # Not in asyncio's few threads: this may take minutes, and other requests need those.
        await run_in_threadpool(stage_file, upload, staging, services.settings.max_body_bytes)
        store = partial(store_staged, staging=staging)
        written = await services.writer.write(call.ref, store, call.retry("import", checksum), create=True)
    return write_response(*written)


async def _receive(request: Request, file: IO[bytes]) -> str:
    checksum = sha256()
    async for chunk in request.stream():
        checksum.update(chunk)
        await asyncio.to_thread(file.write, chunk)
    return checksum.hexdigest()
