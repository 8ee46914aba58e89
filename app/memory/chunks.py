"""A turn as recall sees it: chunks of its messages, each with its terms. None of it holds text."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.embeddings.embedder import Vectors
from app.memory.spans import spans_of
from app.memory.words import terms_of
from app.messages.calls import calls_of
from app.messages.shapes import Message, Role, role_of
from app.messages.text import text_of
from app.messages.tokens import count_text

Spans: TypeAlias = NDArray[Any]

ROLES: tuple[Role, ...] = ("user", "assistant", "tool", "system")
SIGN_WORDS = 6
SIGN_BITS = 64 * SIGN_WORDS
# Stored as it is, so a change needs a migration. `signs` is the sign of the vector's first components.
SPAN = np.dtype(
    [
        ("message", "<u4"),
        ("start", "<u4"),
        ("end", "<u4"),
        ("tokens", "<u2"),
        ("term_count", "<u2"),
        ("role", "u1"),
        ("has_vector", "?"),
        ("signs", "<u8", SIGN_WORDS),
    ]
)
TERM = np.dtype("<u4")

_CHUNK_BYTES = 700
_TERM_OVERLAP = 24  # a word or a pair of characters that a cut went through is still found


class Chunked(NamedTuple):
    """`terms` holds the terms of one span after another."""

    spans: Spans
    terms: bytes


def searchable_text(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in calls_of(message))
    return "\n".join(text for text in (text_of(message), *calls) if text)


def chunk(messages: Sequence[Message]) -> Chunked:
    spans = []
    terms = []
    for index, message in enumerate(messages):
        text, role = searchable_text(message), ROLES.index(role_of(message))
        for start, end in spans_of(text, _CHUNK_BYTES):
            ends_mid_word = text[end - 1].isalnum()
            found = terms_of(text[start : end + _TERM_OVERLAP * ends_mid_word])
            spans.append((index, start, end, count_text(text[start:end]), len(found), role, False, 0))
            terms.append(np.fromiter(found, TERM).tobytes())
    return Chunked(np.array(spans, SPAN), b"".join(terms))


def signs_of(vectors: Vectors) -> NDArray[np.uint64]:
    """48 bytes for each vector: enough to tell in memory which ones Postgres should compare exactly."""
    bits = np.zeros((len(vectors), SIGN_BITS), bool)
    bits[:, : vectors.shape[1]] = vectors[:, :SIGN_BITS] > 0
    return np.packbits(bits, axis=1).view("<u8")
