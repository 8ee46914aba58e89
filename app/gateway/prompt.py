"""The messages that go to the model: a context that fits, as close as can be to what the client sent."""

from collections import defaultdict

from app.context.request import Context
from app.messages.identity import identity_of
from app.messages.models import DEFAULT_MODEL
from app.messages.shapes import Message, role_of
from app.messages.tokens import count_messages


def prompt_of(context: Context, sent: list[Message], model: str | None) -> list[Message]:
    """The client's copy of a message is the fresher one: it may have moved a cache mark, or lost an image.

    A context has all system messages first. Here the later ones go back to where the client had them.
    """
    sources = context.report.sources
    history = [
        (message, source.part in ("window", "input") and not source.changed)
        for message, source in zip(context.messages, sources, strict=True)
        if source.part != "system"
    ]
    systems = {index for index, message in enumerate(sent) if role_of(message) == "system"}
    opening = next((index for index in range(len(sent)) if index not in systems), len(sent))
    backwards: list[Message] = []

    def add_systems_before(end: int) -> None:
        while end > opening and (end := end - 1) in systems:
            systems.remove(end)
            backwards.append(sent[end])

    add_systems_before(len(sent))
    copies = _Copies(sent)
    for message, is_verbatim in reversed(history):
        index = copies.take(message) if is_verbatim else None
        if index is None:
            backwards.append(message)
        else:
            backwards.append(sent[index] if _is_no_larger(sent[index], message, model) else message)
            add_systems_before(index)
    return [sent[index] for index in sorted(systems)] + backwards[::-1]


def with_advice(messages: list[Message], advice: str) -> list[Message]:
    """As part of the user's message if that is last, since some chat templates refuse two in a row."""
    note = f"[Note to the assistant: {advice}]"
    if not messages or messages[-1].get("role") != "user":
        return [*messages, {"role": "user", "content": note}]
    content = messages[-1].get("content") or ""
    added = f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return [*messages[:-1], messages[-1] | {"content": added}]


class _Copies:
    """Finds messages among those that were sent, from the last to the first."""

    def __init__(self, sent: list[Message]) -> None:
        self._sent = sent
        self._end = len(sent)
        self._places: dict[bytes, list[int]] | None = None

    def take(self, message: Message) -> int | None:
        if not self._end:
            return None
        if not _says_the_same(self._sent[self._end - 1], message):
            places = self._places_of(identity_of(message))
            while places and places[-1] >= self._end:
                places.pop()
            if not places:
                return None
            self._end = places[-1] + 1
        self._end -= 1
        return self._end

    def _places_of(self, identity: bytes) -> list[int]:
        if self._places is None:
            self._places = defaultdict(list)
            for index, message in enumerate(self._sent[: self._end]):
                self._places[identity_of(message)].append(index)
        return self._places[identity]


def _says_the_same(copy: Message, stored: Message) -> bool:
    return copy == stored or all(
        copy.get(name) == stored.get(name) for name in ("role", "content", "tool_calls", "tool_call_id")
    )


def _is_no_larger(copy: Message, stored: Message, model: str | None) -> bool:
    if all(value is None or value == stored.get(name) for name, value in copy.items()):
        return True
    model = model or DEFAULT_MODEL
    return count_messages([copy], model) <= count_messages([stored], model)
