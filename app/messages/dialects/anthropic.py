"""Messages of Anthropic's Messages API. Calls and results are blocks, and results come in a user message.

A message that holds results has the role `tool`, even with text beside them: clients put reminders there.
What the provider's own tools did is opaque, since the caller does not answer it.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from app.messages.dialects.base import (
    ATTACHMENT_MARKER,
    as_string,
    attachments_in,
    blocks_in,
    is_image,
    read_call,
    short_json,
    text_in,
    without,
)
from app.messages.dialects.chat import Chat
from app.messages.parts import File, Image, Json, Opaque, Part, Role
from app.messages.text import Cut

_OWN_TYPES = ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use")
_FILE_TYPES = ("document", "container_upload")
_TEXT_SOURCES = ("text", "content")
_PLAIN = Chat()  # edits a result's block, whose content is like a message's


def recognises(role: str, blocks: list[Json]) -> bool:
    return role in ("user", "assistant") and any(
        block.get("type") in _OWN_TYPES or isinstance(block.get("source"), dict) for block in blocks
    )


class Anthropic(Chat):
    """Its content is always a list: with a string, a message is read as Chat."""

    def role(self, raw: Json) -> Role:
        return "tool" if raw["role"] == "user" and any(map(_is_result, raw["content"])) else super().role(raw)

    def text(self, raw: Json) -> str:
        texts = (text_in(block.get("content") if _is_result(block) else [block]) for block in raw["content"])
        return "\n".join(filter(None, texts)) if self.role(raw) == "tool" else super().text(raw)

    def read_block(self, block: Json) -> Part | None:
        kind, source = block.get("type"), _source_of(block)
        if kind == "tool_use":
            return read_call(block.get("id"), block)
        if kind == "tool_result":
            body = _unmarked(block).get("content")
            result = self.read_result(as_string(block.get("tool_use_id")), text_in(body), body)
            return replace(result, is_error=block.get("is_error") is True)
        if kind == "image" and source:
            return Image(block, _url_of(source))
        if kind in _FILE_TYPES:
            return Opaque(block) if source.get("type") in _TEXT_SOURCES else File(block)
        return super().read_block(block)

    def with_note(self, raw: Json, note: str, before: bool) -> Json:
        """Results must open their message."""
        blocks = raw["content"]
        at = sum(map(_is_result, blocks)) if before else len(blocks)
        return raw | {"content": [*blocks[:at], self.text_block(raw, note), *blocks[at:]]}

    def with_images(self, raw: Json, change: Callable[[Json], Json]) -> Json:
        def changed(block: Json) -> Json:
            if _is_result(block):
                return self.with_blocks(block, changed)
            return change(block) if is_image(block) else block

        return self.with_blocks(raw, changed)

    def image_at(self, block: Json, url: str) -> Json:
        if not (source := _source_of(block)):
            return super().image_at(block, url)
        field = {"data": url.removeprefix(_data_prefix(source))} if "data" in source else {"url": url}
        return block | {"source": source | field}

    def with_results_on_one_line(self, raw: Json, cut: Cut) -> Json:
        def folded(block: Json) -> Json:
            return _PLAIN.with_results_on_one_line(block, cut) if _is_result(block) else block

        copy = self.with_blocks(raw, folded)
        return raw if copy == raw else copy

    def with_short_arguments(self, raw: Json, cut: Cut) -> Json:
        def shortened(block: Json) -> Json:
            if block.get("type") != "tool_use" or not isinstance(block.get("input"), dict):
                return block
            return block | {"input": json.loads(short_json(as_string(block["input"]), cut))}

        return self.with_blocks(super().with_short_arguments(raw, cut), shortened)

    def with_short_text(self, raw: Json, cut: Cut, keep_files: bool) -> Json:
        """Block by block, since their order matters to the provider."""
        share = cut.shared_by(sum(_is_result(block) or "text" in block for block in raw["content"]))

        def shortened(block: Json) -> Json:
            if _is_result(block):
                return _PLAIN.with_short_text(block, share, keep_files)
            if isinstance(block.get("text"), str):
                return block | {"text": share.of(block["text"])}
            is_file = block.get("type") in _FILE_TYPES or isinstance(self.read_block(block), File)
            return self.text_block(raw, ATTACHMENT_MARKER) if is_file and not keep_files else block

        return self.with_blocks(raw, shortened)

    def without_text(self, raw: Json) -> Json:
        return raw | {"content": [block for block in raw["content"] if "text" not in block]}

    def without_results(self, raw: Json, call_ids: Collection[str]) -> Json | None:
        kept = [
            block
            for block in raw["content"]
            if not (_is_result(block) and as_string(block.get("tool_use_id")) in call_ids)
        ]
        return raw | {"content": kept} if kept else None

    def with_results_of(self, raw: Json, other: Json) -> Json | None:
        return raw | {"content": [*filter(_is_result, other["content"]), *raw["content"]]}

    def without_cache_marks(self, raw: Json) -> Json:
        return self.with_blocks(super().without_cache_marks(raw), _unmarked)

    def as_user_content(self, raw: Json) -> Json:
        bodies = (block.get("content") if _is_result(block) else block for block in raw["content"])
        return {"role": "user", "content": [block for body in bodies for block in attachments_in(body)]}

    def results_for(self, raw: Json, call_ids: Sequence[str], text: str) -> list[Json]:
        if raw.get("tool_calls"):
            return super().results_for(raw, call_ids, text)
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id in call_ids]
        return [{"role": "user", "content": blocks}] if blocks else []


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _unmarked(block: Json) -> Json:
    if not (_is_result(block) and isinstance(block.get("content"), list)):
        return block
    return block | {"content": [without(inner, ("cache_control",)) for inner in blocks_in(block["content"])]}


def _source_of(block: Json) -> Json:
    source = block.get("source")
    return source if isinstance(source, dict) else {}


def _url_of(source: Json) -> str | None:
    if not isinstance(data := source.get("data"), str):
        return url if isinstance(url := source.get("url"), str) else None
    # `image_at` writes a URL of any other type in place of the data, such as a stored image's placeholder.
    prefix = _data_prefix(source)
    return data if data.startswith("data:") and not data.startswith(prefix) else prefix + data


def _data_prefix(source: Json) -> str:
    return f"data:{source.get('media_type')};base64,"
