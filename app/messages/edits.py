"""Lighter copies of a message that a provider still accepts. Every cut leaves a marker."""

import json
from typing import Any

from app.messages import codec
from app.messages.calls import calls_of
from app.messages.cuts import cut_middle, one_line
from app.messages.images import attachments_of, body_key, is_image, parts_of
from app.messages.reasoning import is_reasoning_part, without_reasoning
from app.messages.shapes import Message
from app.messages.text import text_of

_IMAGE_MARKER = "[image removed]"
_ATTACHMENT_MARKER = "[attachment removed]"
# The output of a computer call must be a screenshot, so it gets one of a single pixel.
BLANK_SCREENSHOT = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==",
}
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def with_note(message: Message, note: str, *, before: bool = False) -> Message:
    """With `note` as a paragraph of its own, after what the message holds or before it."""
    key = body_key(message)
    body = message.get(key) or ""
    if isinstance(body, list):
        # Anthropic's tool results must open their message.
        at = sum(part.get("type") == "tool_result" for part in parts_of(message)) if before else len(body)
        return message | {key: [*body[:at], _text_part(message, note), *body[at:]]}
    text = body if isinstance(body, str) else codec.as_text(body)
    return message | {key: "\n\n".join(filter(None, (note, text) if before else (text, note)))}


def without_images(message: Message, count: int) -> Message:
    """Without its first `count` images."""
    key = body_key(message)
    if isinstance(message[key], dict):
        return message | {key: BLANK_SCREENSHOT}
    parts = []
    for part in message[key]:
        goes = count > 0 and isinstance(part, dict) and is_image(part)
        parts.append(_text_part(message, _IMAGE_MARKER) if goes else part)
        count -= goes
    return message | {key: parts}


def as_one_line(result: Message, keep_chars: int) -> Message:
    """A tool result with only the start and the end of its text."""
    text = text_of(result)
    if cut_middle(text, keep_chars) is text or not takes_text(result):
        return result
    return result | {body_key(result): one_line(text, keep_chars)}


def shortened(message: Message, keep_chars: int, *, keep_attachments: bool, keep_reasoning: bool) -> Message:
    """Its text and each call's arguments cut to about `keep_chars`. Images stay."""
    message = with_short_arguments(message if keep_reasoning else without_reasoning(message), keep_chars)
    key = body_key(message)
    text = cut_middle(text_of(message), keep_chars)
    if isinstance(message.get(key), str):
        return message | {key: text}
    if not (isinstance(message.get(key), list) and takes_text(message)):
        return message | {"refusal": text} if text and "refusal" in message else message
    others = attachments_of(message)
    kept = [part for part in others if keep_attachments or is_image(part)]
    text += _ATTACHMENT_MARKER if len(kept) < len(others) else ""
    texts = [_text_part(message, text)] if text else []
    return message | {key: [*filter(is_reasoning_part, parts_of(message)), *texts, *kept]}


def without_text(reply: Message) -> Message:
    """Its calls and their reasoning stay."""
    return reply | {"content": list(filter(is_reasoning_part, parts_of(reply))) or None}


def as_user_message(result: Message, heading: str) -> Message:
    """A tool result's text and attachments, for a prompt that does not hold its call."""
    text = f"{heading}\n{text_of(result)}"
    parts = [
        part | {"type": "input_image"} if part.get("type") == "computer_screenshot" else part
        for part in attachments_of(result)
    ]
    message = {"role": "user", "content": parts}
    return with_note(message, text, before=True)


def with_short_arguments(message: Message, keep_chars: int) -> Message:
    """Arguments that were JSON stay JSON."""
    if all(len(call.arguments) <= keep_chars for call in calls_of(message)):
        return message
    if message.get("role") is None:
        return _short_call(message, keep_chars)
    if isinstance(message.get("function_call"), dict):
        return message | {"function_call": _short_call(message["function_call"], keep_chars)}
    calls = [
        call
        | {
            key: _short_call(call[key], keep_chars)
            for key in ("function", "custom")
            if isinstance(call.get(key), dict)
        }
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def _short_call(call: dict[str, Any], keep_chars: int) -> dict[str, Any]:
    if isinstance(arguments := call.get("arguments"), str):
        return call | {"arguments": _short_json(arguments, keep_chars)}
    if isinstance(text := call.get("input"), str):
        return call | {"input": cut_middle(text, keep_chars)}
    return call | {"arguments": _short_strings(arguments, keep_chars)} if arguments else call


def _short_json(arguments: str, keep_chars: int) -> str:
    if (cut := cut_middle(arguments, keep_chars)) is arguments:
        return arguments
    try:
        same_shape = codec.as_text(_short_strings(json.loads(arguments), keep_chars))
    except (ValueError, RecursionError):
        return cut
    return same_shape if len(same_shape) <= 2 * len(cut) else codec.as_text({"truncated": cut})


def _short_strings(value: Any, keep_chars: int) -> Any:
    if isinstance(value, dict):
        return {key: _short_strings(item, keep_chars) for key, item in value.items()}
    if isinstance(value, list):
        return [_short_strings(item, keep_chars) for item in value]
    return cut_middle(value, keep_chars) if isinstance(value, str) else value


def takes_text(message: Message) -> bool:
    return message.get("role") is not None or message["type"] in _TEXT_OUTPUTS


def _text_part(message: Message, text: str) -> dict[str, Any]:
    """In the dialect of the parts around it."""
    kinds = {str(part.get("type")) for part in parts_of(message)}
    if "output_text" in kinds:
        return {"type": "output_text", "text": text, "annotations": []}
    is_responses = bool(kinds & {"input_text", "input_image", "input_file"})
    return {"type": "input_text" if is_responses else "text", "text": text}
