"""Measures the error of token counts on recorded calls of Claude, with the flat margin and calibrated.

Each call that follows another in its recording is counted by what the provider reported for those before it.
"""

from collections.abc import Iterator
from statistics import median
from typing import Any

from app.context.calibration import Calibration
from app.context.limits import overhead_tokens
from app.context.schemas import ContextRequest
from app.gateway.protocols.anthropic import AnthropicMessages
from app.gateway.protocols.base import Fields, Reply, object_in
from app.messages.dialects.replies import usage_in
from app.messages.families import family_of
from app.messages.tokens import count_messages
from benchmarks import data

PROTOCOL = AnthropicMessages()


def reply_of(call: dict[str, Any]) -> Reply:
    if not call["content_type"].startswith("text/event-stream"):
        return PROTOCOL.reply_in(object_in(call["response"].encode()))
    reader = PROTOCOL.stream_reader()
    for event in call["response"].encode().split(b"\n\n"):
        reader.add(event)
    return reader.reply()


def count(fields: Fields, model: str) -> int:
    request = ContextRequest.model_construct(
        tools=fields.tools, tool_choice=fields.tool_choice, response_format=fields.response_format
    )
    return count_messages(fields.messages, model) + overhead_tokens(request, family_of(model))


def counts_of(calls: list[dict[str, Any]]) -> Iterator[tuple[str, int, int]]:
    """A reply that used the provider's own tools is left out: its usage is not that of one prompt."""
    calibration = Calibration()
    for number, call in enumerate(calls):
        fields, reply = PROTOCOL.read(call["request"]), reply_of(call)
        usage = usage_in(reply.usage or {})
        if not (usage and usage.input_tokens and fields.model) or any(m.attachments for m in reply.messages):
            continue
        flat, counted = count(fields, "unknown"), count(fields, fields.model)
        reported = int(usage.input_tokens)
        if number:
            yield "Later calls, flat margin", flat, reported
            yield "Later calls, calibrated", calibration.corrected(counted), reported
        else:
            yield "First calls", counted, reported
        calibration = calibration.after(counted, reply.usage, has_tools=bool(fields.tools))


def main() -> None:
    rows = data.read_rows(data.parser(__doc__).parse_args().data, "recorded_traffic.jsonl")
    found: dict[str, list[float]] = {}
    for row in rows:
        calls = [call for call in row["calls"] if call["protocol"] == "messages"]
        for name, counted, reported in counts_of(calls):
            found.setdefault(name, []).append(counted / reported - 1)
    print("| Count | Calls | Median error | Within 5% | Too low by over 2% |\n|---|---|---|---|---|")
    for name, errors in found.items():
        near, low = sum(abs(each) <= 0.05 for each in errors), sum(each < -0.02 for each in errors)
        shares = f"{near / len(errors):.0%} | {low / len(errors):.0%}"
        print(f"| {name} | {len(errors)} | {median(map(abs, errors)):.1%} | {shares} |")


if __name__ == "__main__":
    main()
