"""Checks a prompt as a provider would, without the product's own grouping."""

import json
from itertools import pairwise


def faults_in(context, input=()):
    """What is wrong with a `Context`: its budget, its tool calls, its order or its end."""
    sources = context.report.sources
    faults = _call_faults(context.messages)
    if not sum(source.tokens for source in sources) < context.tokens <= context.max_tokens:
        faults.append(f"{context.tokens} tokens in a budget of {context.max_tokens}")
    if len(sources) != len(context.messages):
        faults.append("sources and messages differ in number")
    order = {turn_id: number for number, turn_id in enumerate(context.report.turn_ids)}
    stored = [(order[source.turn_id], source.index) for source in sources if source.turn_id]
    if any(earlier >= later for earlier, later in pairwise(stored)):
        faults.append("out of order")
    if input and (sources[-1].part, sources[-1].index) != ("input", len(input) - 1):
        faults.append("does not end with the input")
    elif input and not sources[-1].changed and context.messages[-1] != input[-1]:
        faults.append("changed the input without saying so")
    return faults


def _call_faults(messages):
    faults, waiting, is_chat = [], [], False
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        role, kind = message.get("role"), message.get("type")
        if role == "tool" or kind == "function_call_output":
            call_id = message.get("tool_call_id", message.get("call_id"))
            if call_id in waiting:
                waiting.remove(call_id)
            else:
                faults.append(f"stray result {call_id}")
            continue
        if waiting and (is_chat or role not in (None, "assistant")):
            faults.append(f"unanswered calls {waiting}")
            waiting = []
        if kind == "reasoning" and following and following.get("role") == "user":
            faults.append("reasoning that leads to nothing")
        is_chat = bool(message.get("tool_calls"))
        waiting += [call["id"] for call in message.get("tool_calls") or ()]
        waiting += [message["call_id"]] if kind == "function_call" else []
    return faults


def text_in(context, part=None):
    """The prompt, or one part of it, as one string to search."""
    chosen = zip(context.messages, context.report.sources, strict=True)
    contents = (message.get("content", message) for message, source in chosen if part in (None, source.part))
    return "\n".join(
        text if isinstance(text, str) else json.dumps(text, ensure_ascii=False) for text in contents
    )
