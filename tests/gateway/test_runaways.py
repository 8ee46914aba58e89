"""A stream that goes round in circles is cut, and one that only looks like it is not."""

import json
from threading import Event

import pytest

from tests.gateway.chats import user
from tests.support.upstream import Raw, Reply, chunk

CIRCLE = "Let me check the settings of the router once more, since that may be the cause. "
DONE = b"data: [DONE]\n\n"


def endless(never, first, then):
    """If it is not cut, it hangs where `never` stands."""
    return Raw([first, *[then] * 30, never, chunk("stop"), DONE])


@pytest.fixture
def never():
    yield (gate := Event())
    gate.set()


async def test_text_that_has_gone_out_ends_as_at_a_length_limit(chat, never):
    model = chat.script(endless(never, chunk(role="assistant"), chunk(content=CIRCLE)))
    reply = await chat.say("My internet is down.", stream=True, timeout=30)
    assert (reply.completion.choices[0].finish_reason, len(model.requests)) == ("length", 1)
    assert 4 <= reply.text.count(CIRCLE.strip()) <= 15
    [turn] = await chat.all_turns()
    assert (turn["echo"]["kind"], turn["output"][0]["content"]) == ("self_repeat", reply.text)


@pytest.mark.parametrize(
    ("asked", "headers"),
    [
        ("Write this line 30 times, for a test fixture.", {}),
        ("Help.", {"X-Mode": "observe"}),
        ("Help.", {"X-On-Echo": "flag"}),
    ],
)
async def test_what_was_asked_for_or_is_only_observed_is_left_alone(chat, asked, headers):
    chat.script(CIRCLE * 30)
    reply = await chat.send([user(asked)], True, headers)
    assert (reply.text, reply.completion.choices[0].finish_reason) == (CIRCLE * 30, "stop")


async def test_a_loop_written_as_text_is_stopped_although_its_words_differ(chat):
    leads = iter(
        f"{word} I will list the folder." for word in ["First", "Now", "Then", "Next", "So", "Well", "Again"]
    )
    call = json.dumps({"name": "list_files", "arguments": {"path": "src"}})
    chat.script(lambda _: Reply(f"{next(leads)}\n<tool_call>{call}</tool_call>"))
    said = "Find the bug."
    for _ in range(4):
        reply = await chat.say(said, stream=True)
        said = "<tool_response>a.py b.py</tool_response>"
    assert reply.headers["x-stopped"] == "tool_loop"
