"""Token counts of texts and messages. Safe on any text; count large ones off the event loop."""

import math
from collections.abc import Iterable, Iterator

from app.messages.calls import calls_of
from app.messages.images import images_of
from app.messages.models import DEFAULT_MODEL, ModelFamily, family_of
from app.messages.shapes import Message
from app.messages.text import text_of
from app.messages.vocabulary import encoding_for

_SLICE_CHARS = 4096


def count_text(text: str, model: str = DEFAULT_MODEL) -> int:
    family = family_of(model)
    return math.ceil(text_tokens(text, family) * family.margin)


def count_messages(messages: Iterable[Message], model: str = DEFAULT_MODEL) -> int:
    """The sum over the messages, each with its framing. The priming of the reply is not included."""
    family = family_of(model)
    return sum(message_tokens(message, family) for message in messages)


def text_tokens(text: str, family: ModelFamily) -> int:
    encode = encoding_for(family.vocabulary).encode_ordinary
    if len(text) <= _SLICE_CHARS:
        return len(encode(text))
    return sum(len(encode(piece)) for piece in _slices(text))


def message_tokens(message: Message, family: ModelFamily) -> int:
    tokens = 4 + text_tokens(text_of(message), family)
    tokens += sum(4 + text_tokens(call.name + call.arguments, family) for call in calls_of(message))
    return tokens + sum(family.images.tokens(image.size, image.low_detail) for image in images_of(message))


def _slices(text: str) -> Iterator[str]:
    """Long runs of one character overflow tiktoken's stack. A cut before a word's space changes no count."""
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        if end < len(text) and (space := text.rfind(" ", end - 256, end)) > 0:
            end = space
        yield text[start:end]
        start = end
