"""Items of OpenAI's Responses API. Messages have a role; calls, outputs and reasoning have only a type."""

from collections.abc import Sequence
from typing import Any

from app.messages.dialects.base import (
    Dialect,
    as_string,
    blocks_in,
    objects_in,
    read_call,
    short_call,
    text_in,
    without,
)
from app.messages.dialects.chat import Chat
from app.messages.parts import Json, Opaque, Part, Role
from app.messages.text import Cut

# The output of a computer call must be a screenshot, so one of a single pixel stands in for none.
BLANK_SCREENSHOT = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==",
}
_BLOCK_TYPES = ("input_text", "input_image", "input_file", "output_text")
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def recognises(blocks: list[Json]) -> bool:
    return any(block.get("type") in _BLOCK_TYPES for block in blocks)


class ResponsesMessage(Chat):
    def text_block(self, raw: Json, text: str) -> Json:
        return _text_block(raw["content"], text)


class ResponsesItem(Dialect):
    body_key = "output"
    is_item = True

    def role(self, raw: Json) -> Role:
        return "tool" if raw["type"].endswith(("_output", "_response")) else "assistant"

    def text(self, raw: Json) -> str:
        return text_in(raw.get("output")) if self.role(raw) == "tool" else ""

    def parts(self, raw: Json) -> list[Part]:
        output = raw.get("output")
        if self.role(raw) == "tool":
            call_id = as_string(raw["call_id"]) if "call_id" in raw else None
            result = self.read_result(call_id, self.text(raw), output)
            return [result] if "output" in raw else [result, Opaque(raw, is_message=True)]
        parts = [*self.read_reasoning(raw), *self.read_body(blocks_in(output))]
        if "call_id" in raw:
            parts.append(read_call(raw["call_id"], {"name": raw["type"], **raw}))
        elif not (self.is_reasoning_item(raw) or "output" in raw):
            parts.append(Opaque(raw, is_message=True))
        return parts

    def takes_text(self, raw: Json) -> bool:
        return raw["type"] in _TEXT_OUTPUTS

    def is_reasoning_item(self, raw: Json) -> bool:
        return bool(raw["type"] == "reasoning")

    def reasoning_blocks(self, raw: Json) -> list[Json]:
        if self.is_reasoning_item(raw):
            return objects_in(raw.get("summary")) + objects_in(raw.get("content"))
        return super().reasoning_blocks(raw)

    def text_block(self, raw: Json, text: str) -> Json:
        return _text_block(raw.get("output"), text)

    def removed_image(self, raw: Json) -> Json:
        return BLANK_SCREENSHOT if isinstance(raw["output"], dict) else super().removed_image(raw)

    def with_short_arguments(self, raw: Json, cut: Cut) -> Json:
        return short_call(raw, cut)

    def without_reasoning(self, raw: Json) -> Json:
        if self.is_reasoning_item(raw):
            return without(raw, ("content", "encrypted_content")) | {"summary": []}
        return super().without_reasoning(raw)

    def results_for(self, raw: Json, call_ids: Sequence[str], text: str) -> list[Json]:
        output = BLANK_SCREENSHOT if raw["type"] == "computer_call" else text
        return [
            {"type": f"{raw['type']}_output", "call_id": call_id, "output": output} for call_id in call_ids
        ]


def _text_block(body: Any, text: str) -> Json:
    if any(block.get("type") == "output_text" for block in blocks_in(body)):
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "input_text", "text": text}
