"""The JSON values in a file: one a line, or documents that span many lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from app.errors import InvalidRequest
from app.messages import codec
from app.transcripts.lines import BadLine, Line

_ASIDES = ("```", "//", "#")  # a Markdown fence or a comment
_BETWEEN_DOCUMENTS = re.compile(r"[\s,]*")


class Record(NamedTuple):
    line: int
    value: Any


def records_in(lines: Iterable[Line | BadLine]) -> Iterator[Record | BadLine]:
    """JSON Lines are streamed. A document that spans lines is held in memory whole."""
    rest = (line for line in lines if isinstance(line, BadLine) or not line.text.startswith(_ASIDES))
    first = list(islice(rest, 3))
    if _opens_document([line.text for line in first if isinstance(line, Line)]):
        yield from _documents(chain(first, rest))
        return
    for line in chain(first, rest):
        if isinstance(line, BadLine):
            yield line
        else:
            yield from _values_in(line.text, [line.number])


def _opens_document(first: list[str]) -> bool:
    """Tells the start of a longer document from a first line of JSON Lines that was cut off."""
    if len(first) < 2 or not first[0].startswith(("[", "{")) or _error_at(first[0]) != len(first[0]):
        return False
    if first[0] in ("[", "{") or _error_at(first[1]) is not None:
        return True
    return len(first) == 3 and first[2].startswith(("]", "}", ","))


def _error_at(text: str) -> int | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.pos
    except (RecursionError, ValueError):
        return 0
    return None


def _documents(lines: Iterable[Line | BadLine]) -> Iterator[Record | BadLine]:
    numbers, texts = [], []
    for line in lines:
        if isinstance(line, BadLine):
            yield line
            return
        numbers.append(line.number)
        texts.append(line.text)
    yield from _values_in("\n".join(texts), numbers)


def _values_in(text: str, line_numbers: list[int]) -> Iterator[Record | BadLine]:
    try:
        value = codec.parse(text)
    except InvalidRequest:
        yield from _values_up_to_fault(text, line_numbers)
    else:
        yield Record(line_numbers[0], value)


def _values_up_to_fault(text: str, line_numbers: list[int]) -> Iterator[Record | BadLine]:
    """Reads values that follow one another, as `jq` prints them, and says where the text breaks."""
    start = row = 0
    while start < len(text):
        try:
            end = json.JSONDecoder().raw_decode(text, start)[1] if text[start] in "[{" else len(text)
            value = codec.parse(text[start:end])
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
            yield BadLine(line_numbers[error.lineno - 1], f"This is not valid JSON: {cause}.")
            return
        except (RecursionError, ValueError):
            yield BadLine(line_numbers[row], "The JSON is nested too deeply, or holds an endless number.")
            return
        except InvalidRequest as error:
            cause = error.detail if text[start] in "[{" else "This is not a JSON object or list."
            yield BadLine(line_numbers[row], cause)
            return
        yield Record(line_numbers[row], value)
        gap = _BETWEEN_DOCUMENTS.match(text, end)
        following = gap.end() if gap else end
        start, row = following, row + text.count("\n", start, following)
