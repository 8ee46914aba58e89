"""A stream that goes round in circles is cut, and one that only looks like it is not."""

import json
from threading import Event

import pytest

from app.messages.model import Message
from app.messages.tokens import count_messages
from tests.gateway.chats import ADVICE, user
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


@pytest.mark.parametrize("where", ["reasoning", "arguments"])
async def test_a_runaway_that_the_user_has_not_seen_is_asked_again(chat, never, where):
    opening = {"index": 0, "id": "c1", "function": {"name": "write", "arguments": '{"text": "'}}
    runaway = {
        "reasoning": endless(never, chunk(role="assistant"), chunk(reasoning_content=CIRCLE)),
        "arguments": endless(
            never,
            chunk(role="assistant", tool_calls=[opening]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": CIRCLE}}]),
        ),
    }[where]
    model = chat.script(runaway, ADVICE)
    reply = await chat.say("My internet is down.", stream=True, timeout=30)
    assert (reply.text, reply.message.tool_calls, len(model.requests)) == (ADVICE, None, 2)


@pytest.mark.parametrize(
    "line",
    [
        "我再检查一下路由器的设置，这可能就是原因。",
        "もう一度ルーターの設定を確認します。",
        "ฉันจะตรวจสอบการตั้งค่าเราเตอร์อีกครั้ง",
        "Attempt {}: I will check the router.\n",
        "{}. 再检查一下路由器的设置。\n",
        "very ",
    ],
)
async def test_a_runaway_is_cut_within_a_few_hundred_tokens(chat, never, line):
    rounds = [chunk(content=line.format(n)) for n in range(1, 150)]
    chat.script(Raw([chunk(role="assistant"), *rounds, never, chunk("stop"), DONE]))
    reply = await chat.say("My internet is down.", stream=True, timeout=30)
    assert reply.completion.choices[0].finish_reason == "length"
    assert count_messages([Message.of("assistant", reply.text)], "gpt-4o") < 400


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ("Write a shanty, with the chorus in full.", "Haul away, the tide is turning, haul away.\n" * 24),
        ("Show the state of the fleet.", "".join(f"| {n} | up and running | north |\n" for n in range(99))),
        ("I need a CSV fixture.", "web server,up,north\n" * 150),
    ],
    ids=["chorus", "table", "fixture"],
)
async def test_a_chorus_a_table_and_a_fixture_are_not_cut(chat, asked, text):
    chat.script(text)
    assert (await chat.say(asked, stream=True)).text == text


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
