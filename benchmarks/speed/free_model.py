"""A Chat Completions model that costs next to nothing. The request's `user` field holds its script."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from pydantic_core import from_json, to_json

_PIECES = 20

app = FastAPI()


def script(message: Any, seconds: float = 0) -> str:
    """The reply, and how long its stream takes."""
    return json.dumps([message, seconds])


@app.get("/readyz")
async def is_ready() -> bool:
    return True


@app.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    body = await request.body()
    fields = from_json(body)
    message, seconds = json.loads(fields["user"])
    frame = {"id": "chatcmpl-1", "created": 1, "model": fields["model"]}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 30, "total_tokens": len(body) // 4 + 30}
    if fields.get("stream"):
        chunks = _chunks(frame, message["content"], seconds, usage if "stream_options" in fields else None)
        return StreamingResponse(chunks, media_type="text/event-stream")
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    reply = frame | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return Response(to_json(reply), media_type="application/json")


async def _chunks(frame: dict[str, Any], text: str, seconds: float, usage: Any) -> AsyncIterator[bytes]:
    def event(**fields: Any) -> bytes:
        return b"data: " + to_json(frame | {"object": "chat.completion.chunk"} | fields) + b"\n\n"

    size = len(text) // _PIECES + 4
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    for number, piece in enumerate(pieces):
        delta = {"content": piece} | ({} if number else {"role": "assistant"})
        yield event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
        await asyncio.sleep(seconds / len(pieces))
    yield event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    if usage:
        yield event(choices=[], usage=usage)
    yield b"data: [DONE]\n\n"
