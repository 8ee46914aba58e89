"""Turns a streamed reply into a whole one, and back. Fields of any provider survive both ways."""

from typing import Any

from app.upstream.errors import UpstreamReplyInvalid

Json = dict[str, Any]

# Servers repeat these in every delta, where all other text continues.
_LABELS = frozenset({"role", "id", "type", "format", "channel"})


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


class Assembly:
    """A reply, put together chunk by chunk."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self._choice: Json = {"index": 0}
        self._message: Json = {"role": "assistant", "content": None}
        self._logprobs: Json = {}

    @property
    def is_finished(self) -> bool:
        return bool(self._choice.get("finish_reason"))

    def add(self, chunk: Json) -> None:
        self.envelope |= _given(chunk, "choices", "obfuscation")
        choice = choice_of(chunk)
        self._choice |= _given(choice, "delta", "logprobs")
        _merge(self._message, delta_of(chunk))
        if isinstance(logprobs := choice.get("logprobs"), dict):
            _merge(self._logprobs, logprobs)

    def completion(self) -> Json:
        message = _joined(self._message)
        if not message.get("tool_calls"):
            message.pop("tool_calls", None)
        elif isinstance(message["tool_calls"], list):
            message["content"] = message["content"] or None
            for call in message["tool_calls"]:
                if isinstance(call, dict):
                    call.pop("index", None)
        choice = self._choice | {"message": message, "logprobs": _joined(self._logprobs) or None}
        return self.envelope | {"object": "chat.completion", "choices": [choice]}


def chunks_of(completion: Json) -> list[Json]:
    """The message, its end, and the usage if there is any."""
    choice = choice_of(completion)
    delta = dict(choice["message"])
    if delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    envelope = _given(completion, "choices", "usage") | {"object": "chat.completion.chunk"}
    start = {"index": 0, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
    end = {"finish_reason": "stop"} | _given(choice, "message", "logprobs") | {"index": 0, "delta": {}}
    chunks = [envelope | {"choices": [start]}, envelope | {"choices": [end]}]
    if completion.get("usage"):
        chunks.append(envelope | {"choices": [], "usage": completion["usage"]})
    return chunks


def choice_of(reply: Json) -> Json:
    """The one choice of a chunk or a completion. Empty in a chunk that only reports usage."""
    choices = reply.get("choices") or [{}]
    if not isinstance(choices, list) or not isinstance(choices[0], dict):
        raise UpstreamReplyInvalid("has `choices` that are not a list of objects")
    return choices[0]


def delta_of(chunk: Json) -> Json:
    delta = choice_of(chunk).get("delta")
    return delta if isinstance(delta, dict) else {}


def _given(fields: Json, *left_out: str) -> Json:
    return {key: value for key, value in fields.items() if value is not None and key not in left_out}


def _differs(slot: Json, item: Json, key: str) -> bool:
    return bool(slot.get(key) and item.get(key) and slot[key] != item[key])


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        if key in _LABELS:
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
        # A character outside the BMP may arrive as two escapes in two chunks.
        return "".join(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
