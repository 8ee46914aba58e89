from app.memory.summaries.service import current_summary
from app.retention.service import delete_turn
from app.storage.repositories.memory_states import changes_since
from tests.context.samples import filler

FACTS = {None: "My locker code is 88231.", "sub": "My locker code is 55907."}


async def test_each_thread_is_summarised_and_recalled_from_its_own_text(chat):
    history = chat.services.history
    firsts = {thread: await chat.record(fact, "OK.", thread=thread) for thread, fact in FACTS.items()}
    for n in range(60):
        await chat.record(filler(2 * n), filler(2 * n + 1), thread="sub" if n % 2 else None)
    await chat.work()

    async def summary_of(thread):
        return await current_summary(history, (await history.session(chat.ref, thread=thread)).branch)

    for thread in FACTS:
        context = await chat.context(thread=thread, input="What is my locker code?", max_tokens=600)
        assert context.report.tokens_before > context.tokens
        for text in (str(context.messages), (await summary_of(thread))["text"]):
            assert [name for name, fact in FACTS.items() if fact in text] == [thread]
    conversation_id = (await chat.branch()).conversation_id
    indexed = "SELECT count(*) FROM indexed_turns WHERE conversation_id = $1"
    assert await history.database.fetchval(indexed, conversation_id) == 62

    await chat.change(delete_turn, turn_id=firsts["sub"].id)
    assert (bool(await summary_of(None)), await summary_of("sub")) == (True, None)


async def test_a_job_looks_only_at_the_threads_that_changed(chat):
    for thread in (None, "a", "b"):
        await chat.record("Hi.", "Hello.", thread=thread)
    await chat.work()
    row = await chat.record("And?", "Nothing.", thread="a")
    database, conversation_id = chat.services.database, (await chat.branch()).conversation_id
    for progress in ("indexed_version", "summarized_version"):
        assert (await changes_since(database, conversation_id, progress, in_all=False)).thread_ids == [
            row.thread_id
        ]
