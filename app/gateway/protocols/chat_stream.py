"""Turns a streamed chat completion into a whole one, and back. Fields of any provider survive both ways."""

from typing import Any

from app.gateway.protocols.base import joined_text
from app.messages.parts import Json

# Servers repeat these in every delta, where all other text continues.
LABELS = frozenset({"role", "id", "type", "format", "channel"})


class _Text(list[str]):
    """Pieces of one string, joined once at the end."""


class _Slots(list[Any]):
    """A list whose objects are continued by later ones with the same `index`."""

    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[int, Json] = {}

    def add(self, item: Any, is_call: bool) -> None:
        if not isinstance(item, dict):
            self.append(item)
            return
        index = item.get("index")
        if not isinstance(index, int):
            index = -1 if is_call else None
        slot = None if index is None else self._by_index.get(index)
        # Some servers give all their parallel calls one index, or none.
        if slot is None or any(_differs(slot, item, key) for key in ("id", "type")):
            slot = {}
            self.append(slot)
            if index is not None:
                self._by_index[index] = slot
        _merge(slot, item)


class _Choice:
    def __init__(self, index: int) -> None:
        self._fields: Json = {"index": index}
        self._message: Json = {"role": "assistant", "content": None}
        self._logprobs: Json = {}

    def add(self, choice: Json) -> None:
        self._fields |= _given(choice, "delta", "logprobs")
        _merge(self._message, delta_of(choice))
        if isinstance(logprobs := choice.get("logprobs"), dict):
            _merge(self._logprobs, logprobs)

    def whole(self) -> Json:
        message = _joined(self._message)
        if not message.get("tool_calls"):
            message.pop("tool_calls", None)
        elif isinstance(message["tool_calls"], list):
            message["content"] = message["content"] or None
            for call in message["tool_calls"]:
                if isinstance(call, dict):
                    call.pop("index", None)
        return self._fields | {"message": message, "logprobs": _joined(self._logprobs) or None}


class Assembly:
    """A completion, put together chunk by chunk."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self._choices: dict[int, _Choice] = {}

    def add(self, chunk: Json) -> None:
        self.envelope |= _given(chunk, "choices", "obfuscation")
        for choice in choices_of(chunk):
            index = choice["index"] if isinstance(choice.get("index"), int) else 0
            if index not in self._choices:
                self._choices[index] = _Choice(index)
            self._choices[index].add(choice)

    def completion(self) -> Json:
        choices = [self._choices[index].whole() for index in sorted(self._choices)]
        return self.envelope | {"object": "chat.completion", "choices": choices}


def chunks_of(completion: Json) -> list[Json]:
    """Each choice's message and its end, and then the usage if there is any."""
    envelope = _given(completion, "choices", "usage") | {"object": "chat.completion.chunk"}
    chunks = []
    for index, choice in enumerate(choices_of(completion)):
        delta = dict(choice.get("message") or {})
        if delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(delta["tool_calls"])]
        start = {"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        end = (
            {"finish_reason": "stop"} | _given(choice, "message", "logprobs") | {"index": index, "delta": {}}
        )
        chunks += [envelope | {"choices": [start]}, envelope | {"choices": [end]}]
    if completion.get("usage"):
        chunks.append(envelope | {"choices": [], "usage": completion["usage"]})
    return chunks


def choices_of(reply: Json) -> list[Json]:
    choices = reply.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []


def delta_of(choice: Json) -> Json:
    delta = choice.get("delta")
    return delta if isinstance(delta, dict) else {}


def _given(fields: Json, *left_out: str) -> Json:
    return {key: value for key, value in fields.items() if value is not None and key not in left_out}


def _differs(slot: Json, item: Json, key: str) -> bool:
    return bool(slot.get(key) and item.get(key) and slot[key] != item[key])


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        if key in LABELS:
            whole[key] = value or whole.get(key, value)
        elif key == "name" and isinstance(value, str):  # it comes in pieces, or whole in every delta
            whole[key] = value if whole.get(key) in (None, value) else f"{whole[key]}{value}"
        elif isinstance(value, str):
            _part(whole, key, _Text).append(value)
        elif isinstance(value, dict):
            _merge(_part(whole, key, dict), value)
        elif isinstance(value, list):
            for item in value:
                _part(whole, key, _Slots).add(item, is_call=key == "tool_calls")
        else:
            whole[key] = value


def _part(whole: Json, key: str, kind: type) -> Any:
    if not isinstance(whole.get(key), kind):
        whole[key] = kind()
    return whole[key]


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):
        return joined_text(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
