"""Cleans and shortens text."""

import re

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(text: str) -> str:
    """A copy that Postgres, tokenizers and terminals accept."""
    return _UNSTORABLE.sub("\ufffd", text)


def cut_middle(text: str, keep_chars: int) -> str:
    """Keeps the start and the end, where the subject and the outcome usually are."""
    head = keep_chars * 2 // 3
    marker = f"\n[… {len(text) - keep_chars} characters truncated …]\n"
    if len(text) <= keep_chars + len(marker):
        return text
    return text[:head] + marker + text[len(text) - (keep_chars - head) :]


def one_line(text: str, keep_chars: int) -> str:
    return " ".join(cut_middle(text, keep_chars).split())
