"""Recall from a user's other sessions. Every cache is warm before anything is hidden."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest

from app.retention.service import delete_turn, forget, undo_forget
from app.sessions.branches import set_ignored
from app.storage.repositories.sessions import SessionRef
from app.turns.schemas import TurnRequest
from tests.context.samples import small_talk, user
from tests.support.chats import Chat
from tests.support.prompts import faults_in, text_in

QUESTION = "What is my address?"
ADDRESS = "My address is 12 Quartz Lane."


@pytest.fixture
def ada():
    return uuid4().hex


@pytest.fixture
async def earlier(unattended, ada):
    chat = Chat(unattended)
    chat.turn = await chat.record(ADDRESS, "Noted.", user_id=ada, created_at=datetime(2021, 3, 4, tzinfo=UTC))
    await chat.record("I like tea.", "Good to know.", user_id=ada)
    return chat


@pytest.fixture
async def asking(chat, earlier, ada):
    await chat.set_policy(recall_scope="user")
    assert await recalls(chat, ada)
    return chat


async def recalls(chat, user_id, **fields):
    context = await chat.context(input=QUESTION, user_id=user_id, **fields)
    assert not faults_in(context, [user(QUESTION)])
    assert ("Quartz" in text_in(context)) <= bool(context.report.recalled_session_ids)
    return "Quartz" in text_in(context)


async def test_a_new_session_gets_dated_excerpts_in_order(asking, earlier, ada):
    later = Chat(asking.services)
    moved = "My address is now 9 Flint Road."
    await later.record(moved, "Updated.", user_id=ada, created_at=datetime(2023, 5, 6, tzinfo=UTC))
    for _ in ("by words", "by vectors too"):
        context = await asking.context(input=QUESTION, user_id=ada)
        assert f"[2021-03-04]\nuser: {ADDRESS}\nassistant: Noted.\n[2023-05-06]\nuser: {moved}" in text_in(
            context
        )
        assert context.report.recalled_session_ids == [earlier.ref.session_id, later.ref.session_id]
        await earlier.work()


async def test_only_when_asked_for(asking, ada):
    assert not await recalls(asking, None)
    assert not await recalls(asking, "someone else")
    assert not await recalls(asking, ada, recall_tokens=0)
    assert not await recalls(Chat(asking.services), ada)
    abroad = Chat(asking.services, SessionRef("another tenant", "s"))
    await abroad.set_policy(recall_scope="user")
    assert not await recalls(abroad, ada)


@pytest.mark.parametrize("stranger", ["bob", None])
async def test_nothing_enters_or_leaves_a_shared_session(asking, earlier, ada, stranger):
    for chat in (asking, earlier):
        turn = await chat.record("Hello from me.", "Hello.", user_id=stranger)
        assert not await recalls(asking, ada)
        await chat.change(delete_turn, turn_id=turn.id)
        assert await recalls(asking, ada)


async def test_hidden_text_leaves_at_once(asking, earlier, ada):
    await earlier.change(set_ignored, turn_ids=[earlier.turn.id], ignored=True)
    assert not await recalls(asking, ada)
    await earlier.change(set_ignored, turn_ids=[earlier.turn.id], ignored=False)
    assert await recalls(asking, ada)
    await earlier.change(forget, keep_last=1)
    assert not await recalls(asking, ada)
    await earlier.change(undo_forget)
    assert await recalls(asking, ada)
    await earlier.change(delete_turn, turn_id=earlier.turn.id)
    assert not await recalls(asking, ada)


async def test_a_long_session_recalls_from_itself_and_from_others(asking, ada):
    await asking.record("My office address is 3 Slate Yard.", "OK.", user_id=ada)
    for turn in range(30):
        await asking.record(f"Let us talk of the weather on day {turn}.", "It was mild.", user_id=ada)
    text = text_in(await asking.context(input=QUESTION, user_id=ada, max_tokens=400), "recall")
    assert "Quartz" in text and "Slate" in text


async def test_without_a_user_it_recalls_within_the_session(asking):
    await asking.record("My office address is 3 Slate Yard.", "OK.")
    await small_talk(asking, 20)
    text = text_in(await asking.context(input=QUESTION, max_tokens=400), "recall")
    assert "Slate" in text and "Quartz" not in text


@pytest.mark.parametrize("names_the_turn", [True, False])
async def test_an_opened_turn_recalls_for_its_own_user(asking, ada, names_the_turn):
    fields = {"user_id": ada, "context": {}} if names_the_turn else {"context": {"user_id": ada}}
    opened = await asking.services.recorder.submit(asking.ref, "k", TurnRequest(input=QUESTION, **fields))
    assert ("Quartz" in text_in(opened.context)) == names_the_turn
