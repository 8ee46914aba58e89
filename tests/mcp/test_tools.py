import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.sessions import ok


@asynccontextmanager
async def connected(session, query="", mode="auto"):
    url = f"{str(session.http.base_url).rstrip('/')}{session.path}/mcp{query}"
    async with Client(streamable_http_client(url, http_client=session.http), mode=mode) as client:
        yield client


async def result_of(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result
    return json.loads(result.content[0].text)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_finds_reads_and_ignores_a_turn(session, mode):
    turn = await session.record("Where is the key? \ud800", "It is under the flowerpot.")
    offered = [tool["function"] for tool in ok(await session.http.get("/api/tools"))["items"]]
    async with connected(session, mode=mode) as client:
        listed = (await client.list_tools()).tools
        assert [(tool.name, tool.input_schema) for tool in listed] == [
            (tool["name"], tool["parameters"]) for tool in offered
        ]
        found = await result_of(client, "search_context", query="flowerpot")
        assert found["items"][0]["turn_id"] == turn["id"]
        assert "under the flowerpot" in (await result_of(client, "read_context", turn_id=turn["id"]))["text"]
        await result_of(client, "ignore_context", turn_ids=[turn["id"]])
        assert (await result_of(client, "list_context"))["items"][0]["ignored"]
        for name, cause in (("read_context", "turn_id"), ("no_such_tool", "no tool of that name")):
            refused = await client.call_tool(name, {})
            assert refused.is_error and cause in refused.content[0].text


async def test_only_the_address_names_the_user(session, other):
    user_id = other.id
    turn = await other.record("My parrot is called Biscuit.", "A fine name.", user_id=user_id)
    await session.set_policy(recall_scope="user")
    async with connected(session) as client:
        assert (await client.call_tool("read_context", {"turn_id": turn["id"], "user_id": user_id})).is_error
    async with connected(session, f"?user_id={user_id}") as client:
        assert "Biscuit" in (await result_of(client, "read_context", turn_id=turn["id"]))["text"]
        assert (await result_of(client, "list_context"))["items"] == []
