import base64
import json
from hashlib import sha256
from uuid import uuid4

import pytest

from tests.support.sessions import SessionClient, ok, problem


async def test_a_turn_has_the_fields_of_the_contract(session):
    turn = await session.record("Where is order 12?", "It ships today.", metadata={"channel": "mail"})

    assert turn["session_id"] == session.id
    assert (turn["turn_number"], turn["parent_id"], turn["status"]) == (1, None, "COMPLETED")
    assert turn["input"] == [{"role": "user", "content": "Where is order 12?"}]
    assert turn["output"] == [{"role": "assistant", "content": "It ships today."}]
    assert turn["user_input_hash"] == sha256(b"Where is order 12?").hexdigest()
    assert turn["agent_response_hash"] == sha256(b"It ships today.").hexdigest()
    assert turn["echo"]["is_echo"] is False
    assert turn["tokens"] > 8
    assert turn["metadata"] == {"channel": "mail"}
    assert "lease_id" not in turn
    assert ok(await session.get(f"/turns/{turn['id']}")) == turn


async def test_a_retry_is_replayed_whatever_its_spacing_key_order_and_quoting(session):
    first = await session.submit("k", input={"role": "user", "content": "Hi"}, output="Hello")
    retry = await session.submit('"k"', output="Hello", input=[{"content": "Hi", "role": "user"}])

    assert ok(retry, 201) == ok(first, 201)
    assert "idempotent-replayed" not in first.headers
    assert retry.headers["idempotent-replayed"] == "true"
    state = await session.state()
    assert (state["turn_count"], state["totals"]["replays"]) == (1, 1)


@pytest.mark.parametrize(
    "change", [{"input": "Bye"}, {"output": "Bye"}, {"output": None}, {"parent_id": "root"}]
)
async def test_a_key_stands_for_one_request(session, change):
    await session.record("Hi", "Hello", "k")
    response = await session.submit("k", **{"input": "Hi", "output": "Hello", **change})
    problem(response, 422, "idempotency_key_reused")


async def test_a_key_is_required_and_scoped_to_its_session(session, http):
    problem(await session.post("/turns", input="Hi", output="Hello"), 400, "idempotency_key_missing")
    problem(await session.submit("k" * 256, input="Hi", output="Hello"), 422, "invalid_request")
    await session.record("Hi", "Hello", "k")
    assert (await SessionClient(http).record("Other", "words", "k"))["turn_number"] == 1


async def test_a_key_is_counted_and_compared_in_characters(session):
    for number, key in enumerate(["cafà", "cafÅ", "é" * 255], 1):
        assert (await session.record(f"q{number}", "a", key.encode()))["turn_number"] == number


async def test_awkward_text_comes_back_as_sent_and_breaks_nothing(session, second_http, worker):
    texts = ["nul \x00 inside", "lone \ud800 surrogate", "<|endoftext|>", " " * 1_000_000, "日本語 🙂"]
    sent = []
    for text in texts:
        question = {"z": [10**30, 0.1, {text[:9]: None}], "content": text, "role": "user", "a": text[:20]}
        answer = {"role": "assistant", "content": [{"type": "text", "text": text + "!"}]}
        await session.record(question, answer, metadata={text[:9]: text[:9]})
        sent += [question, answer]

    assert json.dumps(await session.via(second_http).messages()) == json.dumps(sent)
    assert (await session.caught_up())["parked_jobs"] == 0
    assert (await session.context(max_tokens=500, input="\x00\udfff?"))["tokens"] <= 500


async def test_an_inline_image_is_stored_once_and_comes_back(session, second_http, sql):
    url = "data:image/png;base64," + base64.b64encode(uuid4().bytes * 100).decode()
    look_alike = "data:image/x-antiecho;sha256," + sha256(url.encode()).hexdigest()
    message = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": each}} for each in (url, look_alike)],
    }
    first = await session.record(message, "A chart.")
    await session.record(message, "Still the chart from before.")

    assert first["input"] == [message]
    assert [turn["input"] for turn in await session.via(second_http).turns()] == [[message], [message]]
    assert await sql.fetchval("SELECT count(*) FROM images WHERE data = $1", url.encode()) == 1
    assert url.encode() not in await sql.fetchval(
        "SELECT body FROM conversation_turns WHERE id = $1", first["id"]
    )


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"{", "JSON"),
        (b"\xff\x00\xfe", "JSON"),
        (b"[]", "body"),
        (b"", "input"),
        (b'{"input": "a", "output": "b", "colour": 1}', "colour"),
        (b'{"input": "a", "output": "b", "\\ud800": 1}', "body"),
        (b'{"input": [], "output": []}', "empty"),
        (b'{"input": 5, "output": "b"}', "input"),
        (b'{"input": [{"content": "a"}], "output": "b"}', "role"),
        (b'{"input": [{"role": "wizard"}], "output": "b"}', "role"),
        (b'{"input": "a", "output": {"role": "assistant", "tool_calls": "x"}}', "tool_calls"),
        (b'{"input": "a", "output": "b", "cost_cents": NaN}', "finite"),
        (b'{"input": "a", "output": "b", "metadata": {"n": 1e999}}', "finite"),
        (b'{"input": "a", "output": "b", "cost_cents": -1}', "cost_cents"),
        (b'{"input": "a", "output": "b", "model": "a\\u0000"}', "model"),
        (b'{"input": "a", "output": "b", "parent_id": "first"}', "parent_id"),
        (b'{"input": "a", "output": "b", "created_at": "0001-01-01T00:00:00+09:00"}', "created_at"),
        (b'{"input": "a", "wait_seconds": 301}', "wait_seconds"),
        (b'{"input": "a", "metadata": {"a": ' + b"[" * 100 + b"]" * 100 + b"}}", "nested"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value[:50] if isinstance(value, bytes) else "",
)
async def test_malformed_input_is_named_and_stores_nothing(session, http, body, named):
    response = await http.post(session.path + "/turns", content=body, headers={"Idempotency-Key": "k"})
    assert named in problem(response, 422, "invalid_request")["detail"]
    problem(await session.get(), 404, "session_not_found")


@pytest.mark.parametrize("encoded", ["a%00b", "a%0Ab", "%2E%2E", "%FF", "a%2Fturns", "x" * 256])
async def test_a_bad_session_id_is_refused(http, encoded):
    problem(await http.get(f"/api/sessions/{encoded}"), 422, "invalid_request")


async def test_a_session_id_may_be_any_other_text(http):
    session = SessionClient(http, f"Zoë's 50% <b>?#\\ {uuid4()}")
    assert (await session.record("Hi", "Hello"))["session_id"] == session.id


async def test_cost_is_given_or_derived_and_adds_up(session):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    derived = await session.record("a", "one", usage=usage, model="gpt-4o")
    given = await session.record("b", "two", usage=usage, model="gpt-4o", cost_cents=0.125)
    unknown = await session.record("c", "three", usage=usage, model="my-own-model")

    assert derived["cost_cents"] == pytest.approx(0.35)
    assert (given["cost_cents"], unknown["cost_cents"]) == (0.125, None)
    totals = (await session.state())["totals"]
    assert totals["cost_cents"] == pytest.approx(0.475)
    assert totals["tokens"] == derived["tokens"] + given["tokens"] + unknown["tokens"]


async def test_parent_id_starts_a_branch(session):
    first = await session.record("a", "one")
    left = await session.record("b", "two")
    right = await session.record("c", "three", parent_id=first["id"])
    assert [turn["id"] for turn in await session.turns()] == [first["id"], right["id"]]

    back = await session.record("d", "four", parent_id=left["id"])
    assert [turn["id"] for turn in await session.turns()] == [first["id"], left["id"], back["id"]]

    anew = await session.record("e", "five", parent_id="root")
    assert await session.turns() == [anew]
    assert [turn["turn_number"] for turn in await session.turns(branch="all")] == [1, 2, 3, 4, 5]
    problem(await session.submit(input="f", output="six", parent_id=str(uuid4())), 404, "turn_not_found")


async def test_an_image_in_an_anthropic_result_is_stored_apart_and_comes_back_as_sent(session, services):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGVsbG8="}}
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "none"},
        {"type": "text", "text": "What do you see?"},
    ]
    sent = [{"role": "user", "content": results}]
    turn = await session.record(sent, "A greeting.")

    assert turn["input"] == (await session.turns())[0]["input"] == sent
    branch = (await services.history.session(session.ref)).branch
    assert b"aGVsbG8=" not in (await services.history.body(branch.tip)).encode()
