"""Token counts of texts and messages. Safe on any text; count large ones off the event loop."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from app.messages import codec
from app.messages.calls import ToolCall, calls_of
from app.messages.images import images_of, is_image, parts_of
from app.messages.models import DEFAULT_MODEL, ModelFamily, family_of
from app.messages.reasoning import is_reasoning_item, is_reasoning_part, reasoning_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of
from app.messages.vocabulary import encoding_for

MESSAGE_FRAMING = 4

_SLICE_CHARS = 4096
_PARALLEL_WRAPPER = 19
_PARALLEL_CALL = 9
_SPACING_SAVED_AT_MOST = 4
_SEALED_CHARS_PER_TOKEN = 4
_ATTACHMENT_TYPES = ("file", "input_file", "input_audio")
_ATTACHMENT_TOKENS = 1000
_ATTACHMENT_BYTES_PER_TOKEN = 100


def count_text(text: str, model: str = DEFAULT_MODEL) -> int:
    family = family_of(model)
    return math.ceil(text_tokens(text, family) * family.margin)


def count_messages(messages: Iterable[Message], model: str = DEFAULT_MODEL) -> int:
    """The sum over the messages, each with its framing. The priming of the reply is not included."""
    family = family_of(model)
    return sum(message_tokens(message, family) for message in messages)


def text_tokens(text: str, family: ModelFamily) -> int:
    """Without the family's margin."""
    encode = encoding_for(family.vocabulary).encode_ordinary
    if len(text) <= _SLICE_CHARS:
        return len(encode(text)) if text else 0
    return sum(len(encode(piece)) for piece in _slices(text))


def message_tokens(message: Message, family: ModelFamily, *, answers_parallel_call: bool = False) -> int:
    text = text_of(message)
    tokens = MESSAGE_FRAMING + text_tokens(text, family)
    if answers_parallel_call and family.wraps_parallel_calls:
        # The results of parallel calls are shown as one JSON array.
        tokens = max(tokens - MESSAGE_FRAMING, text_tokens(_respaced(text, (", ", ": ")), family)) + 2
    if len(message) > 2 or "role" not in message or not isinstance(message.get("content"), str):
        tokens += _beside_the_text(message, family)
    return math.ceil(tokens * family.margin)


def file_tokens(message: Message, family: ModelFamily) -> int:
    """Of the attachments that are no images, without the family's margin."""
    return sum(_part_tokens(part, family) for part in parts_of(message))


def reasoning_tokens(message: Message, family: ModelFamily) -> int:
    """Without the family's margin."""
    reasoning, sealed_chars = reasoning_of(message)
    return text_tokens(reasoning, family) + sealed_chars // _SEALED_CHARS_PER_TOKEN


def _beside_the_text(message: Message, family: ModelFamily) -> int:
    calls = calls_of(message)
    tokens = sum(family.images.tokens(image.size, image.low_detail) for image in images_of(message))
    tokens += file_tokens(message, family)
    if calls:
        tokens += _calls_tokens(calls, family) + (MESSAGE_FRAMING if text_of(message) else 0)
    if role_of(message) == "assistant":
        tokens += reasoning_tokens(message, family)
    if message.get("role") is None:
        if not (calls or is_reasoning_item(message) or "output" in message):
            tokens += _json_tokens(message, family)
    elif role_of(message) != "tool" and isinstance(name := message.get("name"), str):
        tokens += 1 + text_tokens(name, family)
    return tokens


def _part_tokens(part: dict[str, Any], family: ModelFamily) -> int:
    """Text, images and reasoning are counted elsewhere. What a file or a sound costs can only be guessed."""
    if is_image(part) or is_reasoning_part(part) or isinstance(part.get("text", part.get("refusal")), str):
        return 0
    if part.get("type") in _ATTACHMENT_TYPES:
        return _ATTACHMENT_TOKENS + len(codec.encode(part)) // _ATTACHMENT_BYTES_PER_TOKEN
    return _json_tokens(part, family)


def _calls_tokens(calls: list[ToolCall], family: ModelFamily) -> int:
    """A call also pays for its name in the header of its result."""
    tokens = sum(text_tokens(f".{call.name}", family) + _arguments_tokens(call, family) for call in calls)
    if len(calls) > 1 and family.wraps_parallel_calls:
        return tokens + _PARALLEL_WRAPPER + (_PARALLEL_CALL + family.call_overhead - 7) * len(calls)
    return tokens + sum(family.call_overhead + text_tokens(call.name, family) for call in calls)


def _arguments_tokens(call: ToolCall, family: ModelFamily) -> int:
    """OpenAI drops the spaces in JSON arguments. Other servers keep them, so the discount is capped."""
    tokens = text_tokens(call.arguments, family)
    if '": ' not in call.arguments or len(call.arguments) > _SLICE_CHARS:
        return tokens
    return max(tokens - _SPACING_SAVED_AT_MOST, text_tokens(_respaced(call.arguments, (",", ":")), family))


def _respaced(text: str, separators: tuple[str, str]) -> str:
    try:
        return json.dumps(json.loads(text), ensure_ascii=False, separators=separators)
    except (ValueError, RecursionError):
        return json.dumps(text, ensure_ascii=False)


def _json_tokens(value: Any, family: ModelFamily) -> int:
    return text_tokens(codec.as_text(value), family)


def _slices(text: str) -> Iterator[str]:
    """Long runs of one character overflow tiktoken's stack. A cut before a word's space changes no count."""
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        if end < len(text) and (space := text.rfind(" ", end - 256, end)) > 0:
            end = space
        yield text[start:end]
        start = end
