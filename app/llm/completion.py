"""One plain chat completion, for Antiecho's own use of a model."""

from typing import NamedTuple

from app.errors import InvalidRequest
from app.llm.client import Upstream, UpstreamRequest
from app.llm.errors import UpstreamRefused, UpstreamReplyInvalid
from app.messages import codec
from app.messages.model import Message

_FINISHED = ("stop", "end_turn", "eos", None)


class Completion(NamedTuple):
    text: str
    is_refusal: bool
    is_cut_off: bool


async def complete(upstream: Upstream, model: str, instructions: str, text: str) -> Completion:
    """The reply gets no limit: servers disagree on its name, and reasoning models spend it on thought."""
    messages = [Message.of("system", instructions), Message.of("user", text)]
    content = codec.encode({"model": model, "messages": messages})
    request = UpstreamRequest("POST", "chat/completions", content, [(b"content-type", b"application/json")])
    async with upstream.send(request) as answer:
        data = await answer.read()
    if not answer.is_success:
        raise UpstreamRefused(answer.status, data, answer.headers)
    try:
        choice = codec.parse(data)["choices"][0]
        message, reason = (
            Message.parse(choice["message"] | {"role": "assistant"}),
            choice.get("finish_reason"),
        )
    except (InvalidRequest, LookupError, TypeError, ValueError):
        raise UpstreamReplyInvalid("is no chat completion") from None
    return Completion(message.text, message.is_refusal or reason == "content_filter", reason not in _FINISHED)
