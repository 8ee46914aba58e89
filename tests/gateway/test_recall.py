"""A named user's other sessions, and the markers of cuts, through the gateway."""

from uuid import uuid4

from tests.context.samples import calls, filler
from tests.gateway.chats import assistant, result, system, user
from tests.support.sessions import SessionClient


async def test_a_request_that_fits_gains_only_excerpts(chat):
    ada, earlier = uuid4().hex, SessionClient(chat.session.http)
    await earlier.record("My address is 12 Quartz Lane.", "Noted.", user_id=ada)
    await chat.session.set_policy(recall_scope="user")
    sent = [
        system("Be brief."),
        user("Hello."),
        assistant("Hi."),
        system("Be kind."),
        user("Where do I live?"),
    ]
    chat.script("On Quartz Lane.", "I can't say.")
    await chat.send(sent, headers={"X-User-Id": ada})
    *same, asked = chat.last_prompt
    assert same == sent[:-1] and "12 Quartz Lane" in asked["content"]
    assert asked["content"].endswith("</recalled_excerpts>\n\nWhere do I live?")
    assert "12 Quartz Lane" not in str(await chat.session.messages())
    await chat.send(sent, headers={"X-User-Id": ada, "X-Mode": "observe"})
    assert chat.last_prompt == sent


async def test_a_cut_result_names_the_turn_that_holds_it(chat):
    await chat.session.set_policy(max_tokens=500)
    call = calls("a")
    sent = [user("Read it."), call, result(call["tool_calls"][0], filler(0, 2000))]
    received = await chat.send(sent, tools=[{"type": "function", "function": {"name": "read_context"}}])
    assert f'read_context(turn_id="{received.headers["X-Turn-Id"]}"' in chat.last_prompt[-1]["content"]
