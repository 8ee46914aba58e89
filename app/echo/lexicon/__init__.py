"""Reads the word lists and patterns in this folder. Lines that start with # are comments."""

import re
from importlib.resources import files


def lines(name: str) -> list[str]:
    text = files(__name__).joinpath(f"{name}.txt").read_text("utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def listed(name: str) -> frozenset[str]:
    return frozenset(word for line in lines(name) for word in line.casefold().split())


def grammar(name: str) -> list[str]:
    """The words of the lines `name: ...` in grammar.txt."""
    rows = (line.split() for line in lines("grammar"))
    return [word for label, *words in rows if label == f"{name}:" for word in words]


def pattern(name: str) -> re.Pattern[str]:
    """The lines of a file under `patterns/` as alternatives. They expect lower-case text."""
    return re.compile("|".join(lines(f"patterns/{name}")))
