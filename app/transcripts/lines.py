"""A saved file as numbered lines of text, whatever its encoding and line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

_CHUNK_BYTES = 1 << 16
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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
    head = file.read(_CHUNK_BYTES)
    encoding = _encoding_of(head)
    for number, text in enumerate(_split(head, file, encoding), start=1):
        if _UNDECODABLE in text:
            yield BadLine(number, f"This is not valid {encoding.upper()} text. Save the file as UTF-8.")
        elif (padding := _PADDING.match(text)) and padding.end() < len(text):
            yield Line(number, text[padding.end() :].rstrip())


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # JSON starts with an ASCII character, which UTF-16 pads with a zero byte.
    if head[:2].count(0) == 1:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8"


def _split(chunk: bytes, file: Readable, encoding: str) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(_ON_ERROR), translate=True)
    unfinished: list[str] = []
    while True:
        *ended, rest = decoder.decode(chunk, final=not chunk).split("\n")
        for text in ended:
            line, unfinished = "".join([*unfinished, text]), []
            yield line
        unfinished.append(rest)
        if not chunk:
            yield "".join(unfinished)
            return
        chunk = file.read(_CHUNK_BYTES)
