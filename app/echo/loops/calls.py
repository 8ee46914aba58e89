"""A tool call, reduced to what it does: without its note for the reader or the ids that it made up."""

import re
from dataclasses import dataclass
from typing import Any

from app.echo.lazy import lazy
from app.echo.lexicon import lines
from app.echo.loops.text_calls import Form
from app.echo.loops.volatile import CLIENT_ID, ids_in, without_ids
from app.echo.normalize import digest_of_normal, tokens_of
from app.errors import InvalidRequest
from app.messages import codec
from app.messages.parts import ToolCall

_MAX_PARSED_CHARS = 200_000
_COMPARED_CHARS = 4000

_READS, _STORES, _VARIES, _NOTES, _COMMANDS = (
    frozenset(word for line in lines("tools") if line.startswith(label) for word in line.split()[1:])
    for label in ("reads:", "stores:", "varies:", "notes:", "commands:")
)
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ELEMENT = re.compile(r"""<(\w{1,40})(?:(?: name)?=["']?(\w{1,40})["']?)?>([^<]*)</\1>""")
_FIRST_WORD = re.compile(r"\W{0,4}(?:\w+\[|(?:ba|z)?sh -l?c |git |cd \S+ && )?(\w+)")
_WRITES = re.compile(r"(?<![2=-])> ?[\w.]*[/.]\w|\b(?:tee|xargs)\b| -(?:i|delete|exec)\b|&&.*&&")


@dataclass(eq=False)
class Call:
    call: ToolCall
    form: Form | None = None  # how it was written, if it came as text

    @lazy
    def signature(self) -> bytes:
        """Equal for two calls that surely do the same."""
        is_only_a_note = self.reads or self._command is not None
        arguments = self._without_notes if is_only_a_note else self._canonical
        return self._digest(CLIENT_ID.sub("", arguments) if self.has_client_id else arguments)

    @lazy
    def outline(self) -> bytes:
        """Equal for two calls that differ only in notes and `ids`. These may yet be what a call is about."""
        return self._digest(without_ids(self._without_notes))

    @lazy
    def ids(self) -> list[str]:
        return ids_in(self._without_notes)

    @lazy
    def has_client_id(self) -> bool:
        return len(self._canonical) <= _COMPARED_CHARS and bool(CLIENT_ID.search(self._canonical))

    @lazy
    def words(self) -> list[str]:
        """Those of its arguments' values."""
        text = " ".join(map(_text_of, self._acting.values()))[:_COMPARED_CHARS]
        return [token for token in tokens_of(text.casefold()) if token[0].isalnum()]

    @lazy
    def reads(self) -> bool:
        """Whether its tool's name or its command says that it only looks."""
        if self._command is None:
            return not _READS.isdisjoint(self._name) and _STORES.isdisjoint(self._name)
        first = _FIRST_WORD.match(self._command)
        is_read = (first is not None and first[1].lower() in _READS) or self.call.name.lower() in _READS
        return is_read and not _WRITES.search(self._command, 0, _COMPARED_CHARS)

    @property
    def varies(self) -> bool:
        """Whether each such call has an effect or an outcome of its own, like a roll of a die."""
        return not _VARIES.isdisjoint(self._name)

    def likeness(self, other: "Call") -> float:
        """The share of their words that two calls of one tool have in common."""
        mine, theirs = set(self.words), set(other.words)
        return len(mine & theirs) / max(len(mine | theirs), 1) if self.call.name == other.call.name else 0

    def _digest(self, arguments: str) -> bytes:
        return digest_of_normal(f"{self.call.name}\n{arguments}")

    @lazy
    def _name(self) -> list[str]:
        return [part.lower() for part in _NAME_PART.findall(self.call.name[:100])]

    @lazy
    def _canonical(self) -> str:
        return in_key_order(self.call.arguments)

    @lazy
    def _fields(self) -> dict[str, Any]:
        """Arguments that are neither a JSON object nor XML elements are one field without a name."""
        text = self.call.arguments.strip()
        if isinstance(value := _parsed(text), dict):
            return value
        if self.form and "<" in text:
            fields = {named or tag: body for tag, named, body in _ELEMENT.findall(text)}
            if len(fields) == text.count("</") > 0:
                return fields | {"_": _ELEMENT.sub("", text)}
        return {"": text}

    @lazy
    def _acting(self) -> dict[str, Any]:
        """Its fields without the notes, unless a note is what the tool is there to take."""
        rest = {key: value for key, value in self._fields.items() if key.lower() not in _NOTES}
        takes_notes = not (_STORES.isdisjoint(self._name) and (rest or not _READS.isdisjoint(self._name)))
        return self._fields if takes_notes else rest

    @lazy
    def _without_notes(self) -> str:
        return self._canonical if self._acting == self._fields else codec.canonical(self._acting).decode()

    @lazy
    def _command(self) -> str | None:
        if self.form in ("command", "code"):
            return " ".join(map(_text_of, self._acting.values()))
        return next((_text_of(value) for key, value in self._fields.items() if key in _COMMANDS), None)


def in_key_order(text: str) -> str:
    text = text.strip() or "{}"
    value = _parsed(text)
    return text if value is None else codec.canonical(value).decode()


def _parsed(text: str) -> Any:
    if len(text) > _MAX_PARSED_CHARS or not text.startswith(("{", "[")):
        return None
    try:
        return codec.parse(text)
    except InvalidRequest:
        return None


def _text_of(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else codec.as_text(value)
