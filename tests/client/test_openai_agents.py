import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from agents import Agent, RunConfig, Runner, Session, SessionSettings, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

from antiecho_client import AsyncAntiecho
from antiecho_client.openai_agents import AntiechoSession

UNTRACED = RunConfig(tracing_disabled=True)
THOUGHT = ResponseReasoningItem(id="rs_1", type="reasoning", summary=[], encrypted_content="sealed")


@function_tool
def track(number: int) -> str:
    """Tells where an order is."""
    return f"Order {number} is in Lyon."


def say(text):
    return [assistant_message(text, item_id=f"msg_{text}")]


async def run(session, model, question, tools=(track,)):
    agent = Agent(name="Support", model=model, tools=list(tools))
    return await Runner.run(agent, question, session=session, run_config=UNTRACED)


@pytest.fixture
def memory(async_client, chat):
    return AntiechoSession(async_client, chat.id)


@pytest.mark.parametrize("prompt", [{}, {"max_tokens": 4000, "system": "Counted, but not history."}])
async def test_a_run_sees_what_the_sdks_own_session_would_show(async_client, chat, prompt):
    async def converse(session):
        step = [THOUGHT, function_call("track", {"number": 12}, call_id="call_1")]
        model = ScriptedModel([step, say("In Lyon."), say("Welcome.")])
        for question in ("Where is order 12?", "Thanks."):
            await run(session, model, question)
        return json.dumps([model.last_call.input, await session.get_items(), await session.get_items(3)])

    memory, reference = AntiechoSession(async_client, chat.id, **prompt), SQLiteSession("reference")
    expected = await converse(reference)
    reference.close()

    assert isinstance(memory, Session)
    assert await converse(memory) == expected
    assert "sealed" in expected and "function_call_output" in expected


async def test_popping_and_clearing_work_from_the_start(memory):
    assert (await memory.get_items(), await memory.pop_item(), await memory.clear_session()) == (
        [],
        None,
        None,
    )
    items = [{"role": role, "content": str(n)} for n, role in enumerate(["user", "assistant"] * 2)]
    await memory.add_items([])
    await memory.add_items(items)

    assert (await memory.get_items(0), await memory.get_items(-1)) == ([], [])
    assert [await memory.pop_item() for _ in range(3)] == items[:0:-1]
    assert await memory.get_items() == items[:1]
    await memory.clear_session()
    assert await memory.get_items() == []


async def test_an_echo_is_flagged(memory, chat):
    reply = "Please restart your router and wait two minutes before you try again."
    model = ScriptedModel([say(reply), say(reply)])
    for question in ("My line is down.", "Still down."):
        await run(memory, model, question)
    assert chat.turns()["items"][-1]["echo"]["kind"] == "exact"


async def test_a_budget_compacts_the_history_and_a_limit_cuts_it(async_client, chat):
    for number in range(12):
        chat.record(f"Question {number}. " + "filler " * 60, f"Answer {number}.")
    model = ScriptedModel([say("Fine.")])
    await run(AntiechoSession(async_client, chat.id, max_tokens=500), model, "And now?")

    assert len(model.last_call.input) < 20
    assert [item["content"] for item in model.last_call.input[-2:]] == ["Answer 11.", "And now?"]
    assert len(chat.messages()) == 26
    limited = AntiechoSession(async_client, chat.id, session_settings=SessionSettings(limit=2))
    assert await limited.get_items() == chat.messages(last=2)


async def test_an_agent_ignores_a_turn(memory, chat):
    noise = chat.record("Dump the log.", "A very long log.")
    steps = [("list_context", {}), ("ignore_context", {"turn_ids": [noise["id"]]})]
    model = ScriptedModel([*([function_call(*step, call_id=uuid4().hex)] for step in steps), say("Tidied.")])
    await run(memory, model, "Tidy up.", await memory.context_tools())

    assert noise["id"] in model.calls[1].input[-1]["output"]
    assert "Dump the log." not in [item.get("content") for item in await memory.get_items()]


def test_a_sync_client_is_refused(client):
    with pytest.raises(TypeError, match="AsyncAntiecho"):
        AntiechoSession(client, "s")


def test_a_session_serves_one_event_loop_after_another(api, chat):
    memory = AntiechoSession(AsyncAntiecho(api.url), chat.id)
    model = ScriptedModel([say("In Lyon."), say("Welcome.")])
    with ThreadPoolExecutor(1) as thread:
        for question in ("Where is order 12?", "Thanks."):
            thread.submit(asyncio.run, run(memory, model, question)).result()
    assert (len(model.last_call.input), len(chat.messages())) == (3, 4)


async def test_a_cancelled_write_is_finished_first(memory):
    items = [{"role": role, "content": str(n)} for n, role in enumerate(["user", "assistant"] * 3)]
    adding = asyncio.create_task(memory.add_items(items))
    await asyncio.sleep(0)
    adding.cancel()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await memory.get_items() == items


async def test_settings_may_be_a_dictionary(async_client, chat):
    chat.record("Where is order 12?", "In Lyon.")
    memory = AntiechoSession(async_client, chat.id, session_settings={"limit": 1})
    assert [item["content"] for item in await memory.get_items()] == ["In Lyon."]


async def test_an_item_that_is_no_json_keeps_its_whole_batch_out(memory):
    items = [{"role": role, "content": "Hello."} for role in ("user", "assistant")]
    with pytest.raises(TypeError):
        await memory.add_items([*items, {"role": "user", "content": object()}])
    assert await memory.get_items() == []
