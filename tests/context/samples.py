"""Messages to build histories from."""

import base64
import json
import random
import struct

_WORDS = """
    morning coffee garden window letter market river bridge music dinner paper street summer evening table
    yellow quiet slowly walking reading talking nice small early plain warm usual weather chair door
"""
WORDS = _WORDS.split()


def filler(seed, words=14):
    return " ".join(random.Random(seed).choices(WORDS, k=words)) + "."


async def small_talk(chat, turns, first=0):
    return [await chat.record(filler(2 * n), filler(2 * n + 1)) for n in range(first, first + turns)]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calls(*ids, **arguments):
    function = {"name": "look_up", "arguments": json.dumps(arguments)}
    return assistant(None, tool_calls=[{"id": id, "type": "function", "function": function} for id in ids])


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def png_url(width, height, seed=0):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIQ", width, height, seed)
    return "data:image/png;base64," + base64.b64encode(header).decode()


def picture(text, seed=0, size=(1024, 768)):
    image = {"type": "image_url", "image_url": {"url": png_url(*size, seed)}}
    return user([{"type": "text", "text": text}, image])


def block_step(ids, answered, text, *, beside=None):
    """An Anthropic step: signed thinking with calls, then one message with the results and any text."""
    thinking = {
        "type": "thinking",
        "thinking": filler(text[:9].encode(errors="replace"), 20),
        "signature": "s",
    }
    uses = [{"type": "tool_use", "id": id, "name": "look_up", "input": {"text": text}} for id in ids]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in answered]
    blocks += [{"type": "text", "text": beside}] if beside else []
    return [assistant([thinking, *uses]), *([user(blocks)] if blocks else [])]


def item_run(name, text):
    """A Responses reply of several items, some of kinds that Antiecho does not read, and what answers it."""
    reasoning, call, output = item_step(name, text)
    search = {"type": "web_search_call", "id": f"ws_{name}", "status": "completed"}
    said = assistant([{"type": "output_text", "text": text, "annotations": []}], type="message")
    request = {"type": "mcp_approval_request", "id": f"ask_{name}", "name": "send", "arguments": "{}"}
    approval = {"type": "mcp_approval_response", "approval_request_id": f"ask_{name}", "approve": True}
    return [reasoning, search, said, call, request, output, approval]


def item_step(call_id, output):
    """A Responses step: reasoning, the call and its output."""
    return [
        {"type": "reasoning", "id": f"rs_{call_id}", "summary": [], "encrypted_content": "x" * 80},
        {"type": "function_call", "call_id": call_id, "name": "look_up", "arguments": "{}"},
        {"type": "function_call_output", "call_id": call_id, "output": output},
    ]
