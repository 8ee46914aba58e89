"""No step here waits for a worker after hiding or showing text."""

import json

import pytest

from tests.support.sessions import ok
from tests.support.steps import upload

FACT = "The locker code for Zanzibar Quillfeather is 48213, and it must never be changed."


async def traces(session):
    """Where the fact shows."""
    context = await session.context(max_tokens=100_000, input="Go on.")
    small = await session.context(max_tokens=900, input="Go on.", recall_tokens=0)
    recall = await session.context(max_tokens=900, input="What is Zanzibar Quillfeather's locker code?")
    summary = (await session.state())["summary"]
    verdict = await session.echo_check(input="Anything else?", output=FACT)
    places = {
        "context": context["messages"],
        "compacted context": small["messages"],
        "recall": recall["messages"],
        "summary": summary,
    }
    found = {name for name, content in places.items() if "48213" in json.dumps(content)}
    return found | ({"echo"} if verdict["is_echo"] else set())


@pytest.mark.parametrize("how", ["ignore", "forget", "branch"])
async def test_text_leaves_and_comes_back(session, how):
    first = await session.record("Please note the locker code.", FACT)
    filler = "and then we talked about it for a while, as we do, with not much to show for it " * 2
    chatter = [{"role": role, "content": filler} for _ in range(24) for role in ("user", "assistant")]
    head_id = ok(await upload(session, chatter))["head_id"]
    await session.caught_up()
    everywhere = {"context", "compacted context", "recall", "summary", "echo"}
    assert await traces(session) == everywhere

    hide, show = {
        "ignore": (("/ignore", {"turn_ids": [first["id"]]}), ("/unignore", {"turn_ids": [first["id"]]})),
        "forget": (("/forget", {"keep_last": 24}), ("/forget/undo", {})),
        "branch": (("/head", {"turn_id": "root"}), ("/head", {"turn_id": head_id})),
    }[how]
    ok(await session.post(hide[0], **hide[1]))
    assert await traces(session) == set()
    if how == "branch":
        ok(await upload(session, chatter))
    await session.caught_up()
    assert await traces(session) == set()

    ok(await session.post(show[0], **show[1]))
    assert await traces(session) == everywhere
