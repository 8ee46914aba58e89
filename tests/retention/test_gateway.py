"""Erasing a person who talks through the gateway, in Anthropic's Messages and in Responses."""

import json
import threading
from uuid import uuid4

import openai
import pytest

from tests.gateway.chats import ADVICE, COMPLAINT, OTHER_ADVICE, assistant, user
from tests.gateway.responding import Responder
from tests.support.provider import thinking
from tests.support.sessions import ok
from tests.support.steps import chat, erase, tables_holding

RETRY = {"x-stainless-retry-count": "1"}


@pytest.mark.parametrize(
    ("path", "field", "header"),
    [("messages", "messages", "X-User-Id"), ("responses", "input", "X-OpenWebUI-User-Id")],
)
async def test_an_erase_in_mid_stream_leaves_nothing(http, upstream, sql, path, field, header):
    ann, secret, gate = f"Ann{uuid4().hex}", f"Secret{uuid4().hex}", threading.Event()
    cut_off = thinking(f"She means {secret}.", f"It is {secret} and more", gate=gate, gate_after=3)
    model = upstream.model(f"{ADVICE} {secret}", f"{ADVICE} {secret}", OTHER_ADVICE, cut_off, "One.")
    history, url, headers = [], f"/v1/{path}", {header: ann, "X-Session-Id": ann}
    body = {"model": model.name, "max_tokens": 99, field: history}
    for asked, reply in ((f"I am {secret}.", f"{ADVICE} {secret}"), (COMPLAINT, OTHER_ADVICE)):
        history.append(user(asked))
        assert reply in (await http.post(url, json=body, headers=headers)).text
        history.append(assistant(reply))
    (event,) = ok(await http.get("/api/events", params={"user_id": ann}))["items"]
    assert secret in (await http.get(f"/api/events/{event['id']}")).text

    history.append(user(f"What is {secret}?"))
    async with http.stream("POST", url, json=body | {"stream": True}, headers=headers) as stream:
        lines = stream.aiter_lines()
        while not (secret in (line := await anext(lines)) and "text" in line and "summary" not in line):
            pass
        ok(await http.delete(f"/api/users/{ann}"))
        gate.set()
        assert "erased" in "".join([line async for line in lines])
    assert (await http.post(url, json=body | {"stream": True}, headers=headers | RETRY)).status_code == 410
    assert (await http.get(f"/api/events/{event['id']}")).status_code == 404
    assert await tables_holding(sql, ann) == set()

    history += [assistant(f"It is {secret}"), user("Start again")]
    ok(await http.post(url, json=body, headers=headers))
    assert model.requests[-1][field] == [user("Start again")]
    assert await tables_holding(sql, secret) == set()


@pytest.fixture
def chained(session, upstream):
    client = Responder(session, upstream)
    client.style = "chained"
    client.script("Noted, it is 4711.", "I have no PIN of yours.", "Goodbye.")
    return client


@pytest.mark.parametrize("place", ["own", "shared", "inferred"])
async def test_the_providers_chain_is_left_behind(http, chained, place):
    headers = {"X-User-Id": uuid4().hex}
    await chat(chained.session, place == "shared", user_id="bob")
    if place == "inferred":
        chained.without_session()
    await chained.say("My PIN is 4711.", headers=headers)
    ok(await http.delete(f"/api/users/{headers['X-User-Id']}"))
    for text in ("What is my PIN?", "Then that is all."):
        await chained.say(text, headers=headers)
        assert "is 4711" not in chained.seen_by_model
    assert "What is my PIN?" in chained.seen_by_model


async def test_an_observer_keeps_the_chain_of_a_purged_session(chained):
    await chained.say("My PIN is 4711.")
    ok(await chained.session.request("DELETE", params={"purge": "true"}))
    await chained.say("What is my PIN?", headers={"X-Mode": "observe"})
    assert "is 4711" in chained.seen_by_model


async def test_a_late_retry_in_a_chain_brings_nothing_back(chained):
    first = await chained.say("Hello.")
    await chained.say("My PIN is 4711.")
    await erase(chained.session)
    with pytest.raises(openai.APIStatusError, match="410"):
        await chained.send([user("My PIN is 4711.")], headers=RETRY, previous_response_id=first.id)
    assert "4711" not in json.dumps(await chained.session.messages())
