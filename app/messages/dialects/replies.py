"""What is read from a provider's reply outside the gateway: its usage, and a plain chat completion."""

from typing import Any, NamedTuple

from genai_prices import Usage, extract_usage

from app.messages.model import Message
from app.messages.parts import Json

COMPLETION_PATH = "chat/completions"

_FINISHED = ("stop", "end_turn", "eos", None)
_NO_OUTPUT = {"completion_tokens": 0, "output_tokens": 0}


class Completion(NamedTuple):
    text: str
    is_refusal: bool
    is_cut_off: bool


def completion_request(model: str, messages: list[Message]) -> Json:
    """The reply gets no limit: servers disagree on its name, and reasoning models spend it on thought."""
    return {"model": model, "messages": messages}


def completion_in(body: Any) -> Completion | None:
    try:
        choice = body["choices"][0]
        message = Message.parse(choice["message"] | {"role": "assistant"})
    except (LookupError, TypeError, ValueError):
        return None
    reason = choice.get("finish_reason")
    return Completion(message.text, message.is_refusal or reason == "content_filter", reason not in _FINISHED)


def usage_in(usage: dict[str, Any]) -> Usage | None:
    """Reads the `usage` object of any of the three protocols."""
    is_anthropic = any(name.startswith("cache_") for name in usage) and "input_tokens" in usage
    flavor = "chat" if "prompt_tokens" in usage else "default" if is_anthropic else "responses"
    provider = "anthropic" if flavor == "default" else "openai"
    try:
        return extract_usage({"usage": _NO_OUTPUT | usage}, provider_id=provider, api_flavor=flavor).usage
    except (ValueError, ArithmeticError):
        return None
