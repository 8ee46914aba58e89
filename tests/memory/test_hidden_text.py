"""Hidden text leaves at once, with every cache warm and no worker in between."""

import pytest

from app.retention.service import delete_turn, forget, undo_forget
from app.sessions.branches import set_ignored
from tests.context.samples import small_talk
from tests.support.prompts import text_in

EVERYWHERE = ["summary", "recall", "session"]


async def where_the_secret_shows(chat):
    context = await chat.context(input="What is the vault code?", max_tokens=600, recall_tokens=200)
    assert context.report.summary_through_turn
    texts = {part: text_in(context, part) for part in ("summary", "recall", "window")}
    return [
        part for part, text in (texts | {"session": str(await chat.summary())}).items() if "Quartz" in text
    ]


@pytest.fixture
async def secret(chat):
    await chat.set_policy(summary_chunk_messages=4)
    await small_talk(chat, 2)
    turn = await chat.record("The vault code is Quartz-7781.", "OK.")
    await small_talk(chat, 24, first=2)
    await chat.work()
    assert await where_the_secret_shows(chat) == EVERYWHERE
    return turn


async def test_ignore_and_unignore(chat, secret):
    await chat.change(set_ignored, turn_ids=[secret.id], ignored=True)
    assert await where_the_secret_shows(chat) == []
    await chat.work()
    assert await chat.summary() and await where_the_secret_shows(chat) == []
    await chat.change(set_ignored, turn_ids=[secret.id], ignored=False)
    assert await where_the_secret_shows(chat) == EVERYWHERE


async def test_forget_and_undo(chat, secret):
    await chat.change(forget, keep_last=20)
    assert await where_the_secret_shows(chat) == []
    await chat.work()
    assert await chat.summary() and await where_the_secret_shows(chat) == []
    await chat.change(undo_forget)
    assert await where_the_secret_shows(chat) == EVERYWHERE


async def test_deleting_a_turn_leaves_no_copy(chat, secret):
    await chat.change(delete_turn, turn_id=secret.id)
    assert await where_the_secret_shows(chat) == []
    await chat.work()
    assert await chat.summary() and await where_the_secret_shows(chat) == []
    copies = await chat.services.database.fetchval(
        "SELECT (SELECT count(*) FROM indexed_turns WHERE turn_id = $1) + count(*) FROM summaries"
        " WHERE conversation_id = $2 AND position('Quartz' IN data) > 0",
        secret.id,
        (await chat.branch()).conversation_id,
    )
    assert copies == 0
