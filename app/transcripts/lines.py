"""A saved file as numbered lines of text, whatever its encoding and line ends."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

_CHUNK_BYTES = 1 << 16
# Decoding yields a lone surrogate in no other way, so one can stand for the bytes that it refused.
_UNDECODABLE = "\udfff"
_ON_ERROR = "antiecho.transcripts"
codecs.register_error(_ON_ERROR, lambda error: (_UNDECODABLE, getattr(error, "end", 0)))
_PADDING = re.compile(r"[\s\ufeff\x1a\x1e]*")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Line(NamedTuple):
    number: int
    text: str


class BadLine(NamedTuple):
    number: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.number}: {self.cause}"


def decoded_lines(file: Readable) -> Iterator[Line | BadLine]:
    """The lines that are not blank, stripped and numbered from 1. Holds one line at a time."""
    buffered = io.BufferedReader(_RawFile(file), _CHUNK_BYTES)
    encoding = json.detect_encoding(buffered.peek())
    for number, text in enumerate(io.TextIOWrapper(buffered, encoding, _ON_ERROR), start=1):
        if _UNDECODABLE in text:
            name = encoding.removesuffix("-sig").upper()
            yield BadLine(number, f"This is not valid {name} text. Save the file as UTF-8.")
        elif (padding := _PADDING.match(text)) and padding.end() < len(text):
            yield Line(number, text[padding.end() :].rstrip())


class _RawFile(io.RawIOBase):
    """Lets `io` buffer and decode a file that has only `read`, and leaves that file open."""

    def __init__(self, file: Readable) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        chunk = self._file.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)
