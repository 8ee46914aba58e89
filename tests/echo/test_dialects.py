"""A run gets the same verdicts in each provider's message format."""

import json

import pytest

from tests.echo.conversation import Conversation, kinds

REPLY = "The build is broken, because the linker can't find the library."
LS, CAT = ("ls", {"path": ".", "all": True}), ("cat", {"path": "Makefile"})


def in_chat(text, calls, note):
    asked = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id_, name, arguments, _ in calls
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": result} for id_, _, _, result in calls]
    return [{"role": "assistant", "content": text, "tool_calls": asked}], results + user_says(note)


def in_responses(text, calls, note):
    spoken = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    asked = [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(arguments)}
        for id_, name, arguments, _ in calls
    ]
    results = [{"type": "function_call_output", "call_id": id_, "output": out} for id_, _, _, out in calls]
    return [{"type": "reasoning", "summary": []}, *([spoken] if text else []), *asked], results + user_says(
        note
    )


def in_anthropic(text, calls, note):
    asked = [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given, _ in calls]
    results = [
        {"type": "tool_result", "tool_use_id": id_, "content": blocks(out)} for id_, _, _, out in calls
    ]
    answer = [{"role": "assistant", "content": blocks(text) + asked}]
    return answer, [{"role": "user", "content": results + blocks(note)}]


def user_says(text):
    return [{"role": "user", "content": text}] if text else []


def blocks(text):
    return [{"type": "text", "text": text}] if text else []


def verdicts(write, run):
    """For each turn, a run holds what is said, the calls with their results, and the user's words."""
    chat, given, found = Conversation(), "Fix the build.", []
    for number, (text, calls, note) in enumerate(run):
        numbered = [(f"call_{number}_{index}", *call) for index, call in enumerate(calls)]
        output, following = write(text, numbered, note)
        found.append(chat.turn(given, output))
        given = following
    return found


RUNS = {
    "one call": ([(None, [(*LS, "a")], None)] * 3, "tool_loop"),
    "announced calls": ([("Let me look at the files again.", [(*LS, "a")], None)] * 3, "tool_loop"),
    "calls made together": ([(None, [(*LS, "a"), (*CAT, "b")], None)] * 3, "tool_loop"),
    "results that change": (
        [("Let me look at the files.", [(*LS, f"{n} files")], None) for n in range(4)],
        None,
    ),
    "a reminder beside results": (
        [(None, [(*LS, "a")], f"<system-reminder>{n} left</system-reminder>") for n in range(3)],
        "tool_loop",
    ),
    "the user beside results": ([(None, [(*LS, "a")], f"Now look for file {n}.") for n in range(4)], None),
    "a repeated reply": ([(None, [(*LS, "a")], None), *[(REPLY, [], "Okay, go on.")] * 2], "exact"),
    "a repeat that was asked for": (
        [(REPLY, [], "Check it."), (None, [(*LS, "a")], "Please repeat that."), (REPLY, [], None)],
        None,
    ),
}


@pytest.mark.parametrize("write", [in_responses, in_anthropic])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_judged_as_in_chat_form(write, name):
    run, last_kind = RUNS[name]
    found = verdicts(write, run)
    assert found == verdicts(in_chat, run)
    assert kinds(found) == [None] * (len(run) - 1) + [last_kind]
