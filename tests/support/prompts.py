"""Checks a prompt as a provider would, without the product's own grouping."""

import json
import re
from itertools import pairwise

_NOTES = {"summary": "conversation_summary", "recall": "recalled_excerpts"}
_REASONING = ("reasoning_content", "reasoning_details", "thinking_blocks", "encrypted_content")


def faults_in(context, input=(), history=None):
    """What is wrong with a `Context`: its budget, its tool calls, its order or its end.

    Given the stored `history`, hidden turns included, it also checks roles and reasoning against it.
    """
    sources = context.report.sources
    messages, input = _raw(context.messages), _raw(input)
    faults = call_faults(messages) + _block_faults(messages)
    if not sum(source.tokens for source in sources) < context.tokens <= context.max_tokens:
        faults.append(f"{context.tokens} tokens in a budget of {context.max_tokens}")
    if len(sources) != len(context.messages):
        faults.append("sources and messages differ in number")
    order = {turn_id: number for number, turn_id in enumerate(context.report.turn_ids)}
    stored = [(order[source.turn_id], source.index) for source in shares_in(context) if source.turn_id]
    if any(earlier >= later for earlier, later in pairwise(stored)):
        faults.append("out of order")
    if input and (sources[-1].part, sources[-1].index) != ("input", len(input) - 1):
        faults.append("does not end with the input")
    elif input and not sources[-1].changed and context.messages[-1] != input[-1]:
        faults.append("changed the input without saying so")
    if input and _attachments(input[-1]) != _attachments(messages[-1]):
        faults.append("lost an attachment of the input")
    if history is not None:
        sent = [*_raw(history), *input]
        faults += sorted(role_faults(context.messages) - role_faults(sent))
        faults += _reasoning_faults(messages, sent)
    return faults


def shares_in(context):
    """The sources, with those that joined another message."""
    return [share for source in context.report.sources for share in (*source.joined, source)]


def role_faults(messages):
    """What a provider that wants roles to alternate would refuse. Responses items may come in runs."""
    spoken = [message for message in _raw(messages) if message.get("role") not in ("system", "developer")]
    faults = {"does not open with a user message"} if spoken and _role(spoken[0]) != "user" else set()
    for earlier, later in pairwise(spoken):
        roles = _role(earlier), _role(later)
        if roles in (("user", "user"), ("tool", "user")) or (
            earlier.get("role") == later.get("role") == "assistant"
        ):
            faults.add("{1} after {0}".format(*roles))
    return faults


def _raw(messages):
    return [getattr(message, "raw", message) for message in messages]


def _role(message):
    if _blocks(message, "tool_result"):
        return "tool"
    return message.get("role") or (
        "tool" if message["type"].endswith(("_output", "_response")) else "assistant"
    )


def _blocks(message, kind=None):
    parts = message.get("content")
    return [part for part in parts if kind in (None, part.get("type"))] if isinstance(parts, list) else []


def _attachments(message):
    return [part for part in _blocks(message) if "text" not in part and part["type"] != "tool_result"]


def _block_faults(messages):
    """Anthropic wants the results of all a reply's calls, and no others, to open the next message."""
    faults = []
    for earlier, later in pairwise([{}, *messages]):
        asked = sorted(block["id"] for block in _blocks(earlier, "tool_use"))
        results = _blocks(later, "tool_result")
        answered = sorted(block["tool_use_id"] for block in results)
        may_follow = later is messages[-1] and results and set(answered) <= set(asked)
        if answered != asked and not may_follow:
            faults.append(f"the calls {asked} have the results {answered}")
        if _blocks(later)[: len(results)] != results:
            faults.append("text before a result")
    return faults


def _reasoning_faults(messages, sent):
    asked = max((n for n, message in enumerate(sent) if _role(message) == "user"), default=-1)
    in_progress = {_step_id(message): _reasoning(message) for message in sent[asked + 1 :]}
    return [
        f"changed the reasoning of {step}"
        for message in messages
        if (step := _step_id(message)) and in_progress.get(step, _reasoning(message)) != _reasoning(message)
    ]


def _step_id(message):
    return (message.get("tool_calls") or _blocks(message, "tool_use") or [message])[0].get("id")


def _reasoning(message):
    return _blocks(message, "thinking"), [message.get(name) for name in _REASONING]


def call_faults(messages):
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
    contents = (message.get("content", message) for message in _raw(context.messages))
    texts = [text if isinstance(text, str) else json.dumps(text, ensure_ascii=False) for text in contents]
    if part is None:
        return "\n".join(texts)
    chosen = []
    for text, source in zip(texts, context.report.sources, strict=True):
        for share in source.joined:
            if note := share.part in _NOTES and re.search(rf"(?s)<({_NOTES[share.part]})>.*?</\1>", text):
                chosen += [note[0]] if share.part == part else []
                text = text.replace(note[0], "")
        chosen += [text] if source.part == part else []
    return "\n".join(chosen)
