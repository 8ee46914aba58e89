"""Search, and the tools with which an agent gets back what was cut."""

import re
from uuid import uuid4

import pytest

from tests.context.samples import calls, result
from tests.support.sessions import ok, problem

LINES = [f"line {number}: all is well" for number in range(4000)]
LOG = "\n".join([*LINES[:3000], "the vault code is Quartz-7781", *LINES[3000:]])
MARKER = re.compile(r'read_context\(turn_id="([-\w]+)", offset=(\d+)\)')


async def tool(session, name, **arguments):
    return await session.post(f"/tools/{name}", **arguments)


async def search(http, **body):
    return await http.post("/api/search", json=body)


async def found(http, **body):
    return [
        item["text"]
        for item in ok(await search(http, query="vault code", **body))["items"]
        if "Quartz" in item["text"]
    ]


async def test_a_line_deep_in_an_old_result_is_found_and_read(session):
    await session.record("Read the log.", calls("a"))
    turn = await session.record(result("a", LOG), "It is long.")
    best = ok(await tool(session, "search_context", query="vault code"))["items"][0]
    assert (best["session_id"], best["turn_id"]) == (session.id, turn["id"]) and "Quartz-7781" in best["text"]
    page = ok(await tool(session, "read_context", turn_id=turn["id"], offset=best["offset"]))
    assert page["text"].startswith(best["text"])
    text, offset = "", 0
    while offset is not None:
        page = ok(await tool(session, "read_context", turn_id=turn["id"], offset=offset, max_chars=30_000))
        text, offset = text + page["text"], page["next_offset"]
    assert text == f"tool: {LOG}\n\nassistant: It is long."
    problem(
        await tool(session, "read_context", turn_id=turn["id"], offset=len(text) + 1), 422, "invalid_request"
    )


@pytest.mark.parametrize(
    "offered",
    [
        {"type": "function", "function": {"name": "read_context"}},
        {"type": "function", "name": "antiecho_read_context"},
        {"name": "mcp__antiecho__read_context", "input_schema": {}},
        {
            "type": "namespace",
            "name": "mcp__antiecho",
            "tools": [{"type": "function", "name": "read_context"}],
        },
    ],
)
async def test_a_marker_leads_to_the_rest(session, offered):
    log, wanted = LOG[:9000], {"max_tokens": 600, "tools": [offered]}
    await session.record("Read the log.", calls("a"))
    turn = await session.open(result("a", log), context=wanted)

    async def check(context):
        [content] = [message["content"] for message in context["messages"] if message["role"] == "tool"]
        turn_id, offset = MARKER.search(content).groups()
        rest = ok(await tool(session, "read_context", turn_id=turn_id, offset=int(offset)))["text"]
        assert log.split()[:9] == content.split()[:9]
        assert "".join(log.split()).startswith("".join((content.partition("[…")[0] + rest[:99]).split()))

    await check(turn["context"])
    ok(await session.complete(turn, "It is long."))
    for _ in range(2):
        await session.record("Go on.", "I will.")
    await check(await session.context(**wanted))
    lookalike = {"type": "function", "function": {"name": "thread_context"}}
    assert "turn_id" not in str((await session.context(max_tokens=600, tools=[lookalike]))["messages"])


@pytest.mark.parametrize("hide", ["ignore", "forget", "erase"])
async def test_hidden_text_is_out_of_reach_in_every_process(session, http, second_http, hide):
    ada = uuid4().hex
    turn = await session.record("The vault code is Quartz-7781.", "OK.", user_id=ada)
    await session.record("Thanks.", "You are welcome.", user_id=ada)

    async def reached():
        return [
            bool(await found(http, session_id=session.id)),
            bool(await found(http, user_id=ada)),
            "Quartz" in (await tool(session, "search_context", query="vault code")).text,
            "Quartz" in (await tool(session, "read_context", turn_id=turn["id"])).text,
        ]

    assert all(await reached())
    elsewhere = session.via(second_http)
    if hide == "erase":
        ok(await elsewhere.request("DELETE", f"/turns/{turn['id']}"))
    else:
        ok(
            await elsewhere.post(
                f"/{hide}", **{"turn_ids": [turn["id"]]} if hide == "ignore" else {"keep_last": 1}
            )
        )
    assert not any(await reached())


async def test_the_tools_reach_other_sessions_only_as_recall_does(session, other):
    ada = uuid4().hex
    turn = await other.record("The vault code is Quartz-7781.", "OK.", user_id=ada)
    await session.record("Hello.", "Hello to you.", user_id=ada)

    async def reached(**user):
        searched = await tool(session, "search_context", query="vault code", **user)
        read = await tool(session, "read_context", turn_id=turn["id"], **user)
        return {"Quartz" in searched.text, "Quartz" in read.text}

    assert await reached(user_id=ada) == {False}
    await session.set_policy(recall_scope="user")
    assert (await reached(), await reached(user_id=ada)) == ({False}, {True})
    await session.record("Me too.", "Welcome.", user_id="bob")
    assert await reached(user_id=ada) == {False}


async def test_search_keeps_to_a_user_and_a_tool_to_its_thread(session, http):
    ada, bob = uuid4().hex, uuid4().hex
    await session.record("Good morning.", "Hello.", user_id=ada)
    await session.record("The vault code is Quartz-7781.", "OK.", user_id=bob, thread="side")
    assert await found(http, session_id=session.id) and await found(http, user_id=bob)
    assert not await found(http, user_id=ada)
    assert "Quartz" not in (await tool(session, "search_context", query="vault code")).text
    assert "Quartz" in (await tool(session, "search_context?thread=side", query="vault code")).text


async def test_a_bad_search_is_refused(http):
    problem(await search(http, query="x", user_id="nobody"), 404, "user_not_found")
    problem(await search(http, query="x", session_id="none such"), 404, "session_not_found")
    for body in (
        {"query": "x"},
        {"query": "x", "user_id": "a", "session_id": "b"},
        {"query": " ", "user_id": "a"},
    ):
        problem(await search(http, **body), 422, "invalid_request")
