"""One plain chat completion, for Antiecho's own use of a model."""

from contextlib import suppress

from app.errors import InvalidRequest
from app.llm.client import Upstream, UpstreamRequest
from app.llm.errors import UpstreamRefused, UpstreamReplyInvalid
from app.messages import codec
from app.messages.dialects.replies import COMPLETION_PATH, Completion, completion_in, completion_request
from app.messages.model import Message


async def complete(upstream: Upstream, model: str, instructions: str, text: str) -> Completion:
    messages = [Message.of("system", instructions), Message.of("user", text)]
    content = codec.encode(completion_request(model, messages))
    request = UpstreamRequest("POST", COMPLETION_PATH, content, [(b"content-type", b"application/json")])
    async with upstream.send(request) as answer:
        data = await answer.read()
    if not answer.is_success:
        raise UpstreamRefused(answer.status, data, answer.headers)
    with suppress(InvalidRequest):
        if completion := completion_in(codec.parse(data)):
            return completion
    raise UpstreamReplyInvalid("is no chat completion")
