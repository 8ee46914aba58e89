import pytest

from tests.context.samples import filler
from tests.support.sessions import ok, problem


async def test_an_unknown_session_is_an_empty_one(session):
    context = ok(await session.request("POST", "/context"))
    assert (context["messages"], context["max_tokens"]) == ([], 4000)
    problem(await session.post("/summarize"), 404, "session_not_found")


@pytest.mark.parametrize(
    "body", [{"max_tokens": 0}, {"max_tokens": "9"}, {"tools": {}}, {"input": [{}]}, {"budget": 1}], ids=str
)
async def test_bad_requests_are_refused(session, body):
    problem(await session.post("/context", **body), 422, "invalid_request")


async def test_what_may_not_be_cut_must_fit(session):
    refused = problem(
        await session.post("/context", system=filler(1, 99), max_tokens=50), 422, "budget_too_small"
    )
    assert refused["required_tokens"] > 99


async def test_the_workers_summarise_and_index(session, worker):
    first = await session.record("My daughter Noor is allergic to cashews.", "Noted.")
    await session.record("Thanks.", "You're welcome.")
    assert (await session.caught_up())["summary"] is None
    ok(await session.post("/summarize"), 202)
    assert "Noor" in (await session.caught_up())["summary"]["text"]
    for n in range(20):
        await session.record(filler(n), filler(n + 100))
    assert (await session.caught_up())["summary"]["through_turn"] > 15
    context = await session.context(input="Which nuts must we avoid?", max_tokens=500, recall_tokens=80)
    assert first["id"] in context["report"]["recalled_turn_ids"]
