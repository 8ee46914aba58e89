"""Cuts text into pieces at the most natural places."""

import re
from collections.abc import Iterator

_BREAKS = (("\n",), (". ", "! ", "? ", "。", "！", "？"), ("; ", ", ", "，", "、"), (" ",))
_NOT_A_TITLE = r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMs)(?<!\bMrs)"
_SENTENCE = re.compile(rf"\S[^\n]*?(?:{_NOT_A_TITLE}[.!?](?=\s)|[。！？]|$)", re.MULTILINE)


def spans_of(text: str, max_bytes: int) -> Iterator[tuple[int, int]]:
    """Measured in UTF-8, so that a piece holds about as many tokens in any script. Blank ones are skipped."""
    start = 0
    while start < len(text):
        piece = text[start : start + max_bytes]
        if not piece.isascii():
            piece = piece[: max(1, len(piece) * max_bytes // len(piece.encode("utf-8", "replace")))]
        if start + len(piece) < len(text):
            piece = piece[: _last_break(piece)]
        if not piece.isspace():
            yield start, start + len(piece)
        start += len(piece)


def sentences_of(text: str, max_bytes: int) -> Iterator[str]:
    for sentence in _SENTENCE.findall(text):
        for start, end in spans_of(sentence, max_bytes):
            yield " ".join(sentence[start:end].split())


def _last_break(piece: str) -> int:
    for marks in _BREAKS:
        end = max(piece.rfind(mark) + len(mark) for mark in marks)
        if end > len(piece) // 2:
            return end
    return len(piece)
