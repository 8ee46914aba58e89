"""Cleans and shortens text."""

import re
from collections.abc import Callable
from typing import NamedTuple

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(text: str) -> str:
    """A copy that Postgres, tokenizers and terminals accept."""
    return _UNSTORABLE.sub("\ufffd", text)


Remark = Callable[[str, int, int], str]
"""What a marker adds about the part of a text, from a start to an end, that it stands for."""


class Cut(NamedTuple):
    """Keeps the start and the end of a text, where the subject and the outcome usually are."""

    keep_chars: int
    remark: Remark | None = None

    def of(self, text: str) -> str:
        start = self.keep_chars * 2 // 3
        end = len(text) - (self.keep_chars - start)
        remark = self.remark(text, start, end) if self.remark and start < end else ""
        marker = f"\n[… {end - start} characters truncated{remark} …]\n"
        return text if end - start <= len(marker) else text[:start] + marker + text[end:]

    def on_one_line(self, text: str) -> str:
        return " ".join(self.of(text).split())

    def shared_by(self, texts: int) -> "Cut":
        return self._replace(keep_chars=self.keep_chars // max(1, texts))


def cut_middle(text: str, keep_chars: int) -> str:
    return Cut(keep_chars).of(text)


def one_line(text: str, keep_chars: int) -> str:
    return Cut(keep_chars).on_one_line(text)
