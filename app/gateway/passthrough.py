"""A provider's other routes. Calls on them are sent on as they are, and are not recorded."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request, Response
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from app.errors import InvalidRequest
from app.gateway.errors import OwnKeyRequired
from app.gateway.headers import forwarded, returned
from app.gateway.protocols.anthropic import AnthropicMessages
from app.gateway.protocols.base import object_in
from app.gateway.provider_ids import ProviderIds
from app.llm.client import Upstream, UpstreamRequest
from app.messages import codec
from app.offload import run_sized
from app.web.calls import caller_of, services_of
from app.web.responses import speaks_anthropic

_STATELESS = re.compile(
    r"(GET|HEAD) models(/.+)?"
    r"|POST (embeddings|moderations|completions|rerank|messages/count_tokens|responses/(input_tokens|compact)"
    r"|audio/(speech|transcriptions|translations)|images/(generations|edits|variations))"
)
_STORED = re.compile(
    r"(files|uploads|batches|vector_stores|conversations|containers|skills|videos|assistants|threads|evals"
    r"|fine_tuning|models|chat/completions|agents|sessions|environments|memory_stores|vaults)(/.+)?"
    r"|(responses|messages|audio)/.+"
)
_TAKE_FORMS = ("audio/", "images/")
_PRODUCES_IDS = "responses/compact"
_COUNTS_TOKENS = "messages/count_tokens"


async def _until_answered() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


async def pass_through(http: Request, stack: Annotated[AsyncExitStack, Depends(_until_answered)]) -> Response:
    """Sent on to the provider, unrecorded."""
    path = http.path_params.get("rest", "models")
    is_stateless = _STATELESS.fullmatch(f"{http.method} {path}")
    if not (is_stateless or _STORED.fullmatch(path)):
        raise HTTPException(404)
    if {".", ".."} & set(re.split(r"[/\\]", path)):
        raise InvalidRequest("A provider's path can't hold `.` or `..`.")
    services = services_of(http)
    upstream = services.anthropic if speaks_anthropic(http.scope) else services.upstream
    request = forwarded(http, upstream, quote(path, safe="/:"), b"")
    if not ProviderIds(services.database, caller_of(http), request, None).shares_account:
        if path == _COUNTS_TOKENS:
            return await _relayed(stack, upstream, request._replace(content=await _whole_body(http)))
        return await _relayed(stack, upstream, _with_streamed_body(request, http))
    if not is_stateless:
        raise OwnKeyRequired
    is_form = http.headers.get("content-type", "").lower().startswith("multipart/form-data")
    if is_form and path.startswith(_TAKE_FORMS):
        return await _relayed(stack, upstream, _with_streamed_body(request, http))
    request = request._replace(content=await _whole_body(http))
    body = await run_sized(len(request.content), partial(codec.parse, request.content or b"{}"))
    ids = ProviderIds(services.database, caller_of(http), request, body)
    await ids.require_owned()
    return await _relayed(stack, upstream, request, ids if path == _PRODUCES_IDS else None)


async def _relayed(
    stack: AsyncExitStack, upstream: Upstream, request: UpstreamRequest, ids: ProviderIds | None = None
) -> Response:
    """With `ids`, the ids in the reply become the tenant's before the client can name them."""
    answer = await stack.enter_async_context(upstream.send(request))
    response: Response = StreamingResponse(answer.pieces(), answer.status)
    if ids:
        data = await answer.read()
        await ids.claim(await run_sized(len(data), partial(object_in, data)))
        response = Response(data, answer.status)
    response.raw_headers += returned(answer.headers)
    return response


async def _whole_body(http: Request) -> bytes:
    data = await http.body()
    return await run_sized(len(data), partial(AnthropicMessages().without_own_marks, data))


def _with_streamed_body(request: UpstreamRequest, http: Request) -> UpstreamRequest:
    """Some providers refuse an upload that does not declare its length."""
    if length := http.headers.get("content-length"):
        request = request._replace(headers=[*request.headers, (b"content-length", length.encode())])
    return (
        request._replace(stream=http.stream()) if length or "transfer-encoding" in http.headers else request
    )
