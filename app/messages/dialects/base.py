"""What the dialects share: a body that is a string or a list of blocks, and the edits to it.

Routers and adapters put one provider's blocks into another's messages, so the common kinds of block are read
in every dialect. An edit returns a new value, or the given one if it has nothing to change.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from app.messages import codec
from app.messages.parts import File, Image, Json, Opaque, Part, Reasoning, Role, Text, ToolCall, ToolResult
from app.messages.text import Cut

IMAGE_MARKER = "[image removed]"
ATTACHMENT_MARKER = "[attachment removed]"

_IMAGE_TYPES = ("image_url", "input_image", "computer_screenshot", "image")
_FILE_TYPES = ("file", "input_file", "input_audio")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")
_REASONING_BLOCK_FIELDS = ("thinking_blocks", "reasoning_details")
_REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning")
_SEALED_FIELDS = ("data", "encrypted_content")
_REASONING_HOLDERS = frozenset(
    {"summary", *_REASONING_BLOCK_FIELDS, *_REASONING_TEXT_FIELDS, *_SEALED_FIELDS}
)


class Dialect(ABC):
    body_key = "content"
    is_item = False

    # Reading

    @abstractmethod
    def role(self, raw: Json) -> Role: ...

    @abstractmethod
    def text(self, raw: Json) -> str: ...

    @abstractmethod
    def parts(self, raw: Json) -> list[Part]: ...

    def name(self, raw: Json) -> str | None:
        return None

    def takes_text(self, raw: Json) -> bool:
        return True

    def is_reasoning_item(self, raw: Json) -> bool:
        return False

    def is_empty_reply(self, raw: Json) -> bool:
        return False

    def read_body(self, body: Any) -> list[Part]:
        if isinstance(body, str):
            return [Text(body)] if body else []
        return [part for block in blocks_in(body) if (part := self.read_block(block))]

    def read_block(self, block: Json) -> Part | None:
        """None for reasoning, which is gathered into one part."""
        if is_image(block):
            holder, key = _url_place(block)
            url = holder.get(key)
            return Image(block, url if isinstance(url, str) else None, holder.get("detail") == "low")
        if is_reasoning(block):
            return None
        if isinstance(text := block.get("text", block.get("refusal")), str):
            return Text(text, is_refusal="text" not in block)
        return File(block) if block.get("type") in _FILE_TYPES else Opaque(block)

    def read_result(self, call_id: str | None, text: str, body: Any) -> ToolResult:
        return ToolResult(call_id, text, tuple(self.read_body(body)), body)

    def read_reasoning(self, raw: Json) -> list[Part]:
        if _REASONING_HOLDERS.isdisjoint(raw) and not isinstance(raw.get("content"), list):
            return []
        blocks = self.reasoning_blocks(raw)
        texts = [raw.get(name) for name in _REASONING_TEXT_FIELDS]
        texts += [block.get(name) for block in blocks for name in ("thinking", "text", "summary")]
        text = "\n".join(_strings(texts))
        sealed = _strings([holder.get(name) for holder in (raw, *blocks) for name in _SEALED_FIELDS])
        is_signed = not self.is_item and any(
            block.get(name) for block in blocks for name in ("signature", *_SEALED_FIELDS)
        )
        return [Reasoning(text, sum(map(len, sealed)), is_signed)] if text or sealed or blocks else []

    def reasoning_blocks(self, raw: Json) -> list[Json]:
        blocks = list(filter(is_reasoning, objects_in(raw.get("content"))))
        return blocks + [block for name in _REASONING_BLOCK_FIELDS for block in objects_in(raw.get(name))]

    # Editing

    @abstractmethod
    def with_short_arguments(self, raw: Json, cut: Cut) -> Json: ...

    @abstractmethod
    def results_for(self, raw: Json, call_ids: Sequence[str], text: str) -> list[Json]: ...

    def text_block(self, raw: Json, text: str) -> Json:
        return {"type": "text", "text": text}

    def as_resent(self, raw: Json) -> Json:
        return raw

    def with_note(self, raw: Json, note: str, before: bool) -> Json:
        body = raw.get(self.body_key) or ""
        if isinstance(body, list):
            block = self.text_block(raw, note)
            return raw | {self.body_key: [block, *body] if before else [*body, block]}
        text = body if isinstance(body, str) else codec.as_text(body)
        return raw | {self.body_key: "\n\n".join(filter(None, (note, text) if before else (text, note)))}

    def with_images(self, raw: Json, change: Callable[[Json], Json]) -> Json:
        """Each image's block, in order, is replaced by what `change` makes of it."""
        return self.with_blocks(raw, lambda block: change(block) if is_image(block) else block)

    def with_blocks(self, raw: Json, change: Callable[[Json], Json]) -> Json:
        body = raw.get(self.body_key)
        if isinstance(body, dict):
            return raw | {self.body_key: change(body)}
        if isinstance(body, list):
            return raw | {self.body_key: [change(item) if isinstance(item, dict) else item for item in body]}
        return raw

    def image_at(self, block: Json, url: str) -> Json:
        holder, key = _url_place(block)
        return block | {key: url} if holder is block else block | {"image_url": holder | {key: url}}

    def removed_image(self, raw: Json) -> Json:
        return self.text_block(raw, IMAGE_MARKER)

    def with_results_on_one_line(self, raw: Json, cut: Cut) -> Json:
        text = self.text(raw)
        if cut.of(text) is text or not self.takes_text(raw):
            return raw
        return raw | {self.body_key: cut.on_one_line(text)}

    def with_short_text(self, raw: Json, cut: Cut, keep_files: bool) -> Json:
        body, text = raw.get(self.body_key), cut.of(self.text(raw))
        if isinstance(body, str):
            return raw | {self.body_key: text}
        if not (isinstance(body, list) and self.takes_text(raw)):
            return raw | {"refusal": text} if text and "refusal" in raw else raw
        others = attachments_in(body)
        kept = [block for block in others if keep_files or is_image(block)]
        text += ATTACHMENT_MARKER if len(kept) < len(others) else ""
        texts = [self.text_block(raw, text)] if text else []
        return raw | {self.body_key: [*filter(is_reasoning, blocks_in(body)), *texts, *kept]}

    def without_text(self, raw: Json) -> Json:
        return raw | {"content": list(filter(is_reasoning, blocks_in(raw.get("content")))) or None}

    def without_reasoning(self, raw: Json) -> Json:
        return without(raw, _REASONING_BLOCK_FIELDS + _REASONING_TEXT_FIELDS)

    def without_results(self, raw: Json, call_ids: Collection[str]) -> Json | None:
        """Only asked of a message that holds one of them."""
        return None

    def with_results_of(self, raw: Json, other: Json) -> Json | None:
        return None

    def without_cache_marks(self, raw: Json) -> Json:
        return self.with_blocks(
            without(raw, ("cache_control",)), lambda block: without(block, ("cache_control",))
        )

    def as_user_content(self, raw: Json) -> Json:
        """A user message with the attachments of this one's results, and no text."""
        blocks = [
            block | {"type": "input_image"} if block.get("type") == "computer_screenshot" else block
            for block in attachments_in(raw.get(self.body_key))
        ]
        return {"role": "user", "content": blocks}


def blocks_in(body: Any) -> list[Json]:
    return [body] if isinstance(body, dict) else objects_in(body)


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def attachments_in(body: Any) -> list[Json]:
    return [
        block
        for block in blocks_in(body)
        if not ("text" in block or "refusal" in block or is_reasoning(block))
    ]


def text_in(body: Any) -> str:
    if isinstance(body, str):
        return body
    return "\n".join(_strings([block.get("text") or block.get("refusal") for block in objects_in(body)]))


def is_image(block: Json) -> bool:
    return block.get("type") in _IMAGE_TYPES


def is_reasoning(block: Json) -> bool:
    return block.get("type") in _REASONING_TYPES


def without(value: Json, names: Collection[str]) -> Json:
    return {name: item for name, item in value.items() if name not in names}


def as_string(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else codec.as_text(value)


def read_call(call_id: Any, fields: Any) -> ToolCall:
    fields = fields if isinstance(fields, dict) else {}
    arguments = next((fields[key] for key in ("arguments", "input", "action") if key in fields), None)
    return ToolCall(as_string(call_id), as_string(fields.get("name")), as_string(arguments))


def short_call(fields: Json, cut: Cut) -> Json:
    if isinstance(arguments := fields.get("arguments"), str):
        return fields | {"arguments": short_json(arguments, cut)}
    if isinstance(text := fields.get("input"), str):
        return fields | {"input": cut.of(text)}
    return fields | {"arguments": _short_strings(arguments, cut)} if arguments else fields


def short_json(arguments: str, cut: Cut) -> str:
    """What was JSON stays JSON, and keeps its shape if that takes at most twice the room."""
    if (short := cut.of(arguments)) is arguments:
        return arguments
    try:
        same_shape = codec.as_text(_short_strings(json.loads(arguments), cut))
    except (ValueError, RecursionError):
        return short
    return same_shape if len(same_shape) <= 2 * len(short) else codec.as_text({"truncated": short})


def _short_strings(value: Any, cut: Cut) -> Any:
    if isinstance(value, dict):
        return {key: _short_strings(item, cut) for key, item in value.items()}
    if isinstance(value, list):
        return [_short_strings(item, cut) for item in value]
    return cut.of(value) if isinstance(value, str) else value


def _url_place(block: Json) -> tuple[Json, str]:
    nested = block.get("image_url")
    return (nested, "url") if isinstance(nested, dict) else (block, "image_url")


def _strings(values: list[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str)]
