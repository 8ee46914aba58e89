import asyncio
import threading

import pytest
from structlog.testing import capture_logs

from app.errors import Problem
from app.messages.tokens import count_text
from app.retention.service import erase_session
from app.sessions.branches import set_ignored
from app.storage.repositories.jobs import JobPostponed
from tests.context.samples import small_talk
from tests.support.prompts import text_in
from tests.support.sessions import eventually
from tests.support.upstream import Failure, Reply


async def test_summaries_start_past_ten_messages_and_advance_every_five_turns(chat):
    through = []
    for n in range(12):
        await small_talk(chat, 1, first=n)
        await chat.work("summarize")
        through.append((await chat.summary() or {}).get("through_turn"))
    assert through == [None] * 5 + [4] * 5 + [9] * 2


async def test_a_token_threshold_takes_the_place_of_the_message_count(chat):
    await chat.set_policy(summary_token_threshold=400)
    await small_talk(chat, 8)
    await chat.work("summarize")
    assert await chat.summary() is None
    await small_talk(chat, 4, first=8)
    await chat.work("summarize")
    assert await chat.summary()


async def test_names_numbers_decisions_and_open_questions_outlast_small_talk(chat):
    facts = [
        "My name is Priya Raman.",
        "The order number is 88231.",
        "We decided to use the cheaper plan.",
        "Open question: who signs the lease?",
    ]
    await chat.set_policy(summary_target_tokens=80, summary_chunk_messages=4)
    for n, fact in enumerate(facts):
        await chat.record(fact, "OK.")
        await small_talk(chat, 12, first=12 * n)
    await chat.work("summarize")
    text = (await chat.summary())["text"]
    assert [fact for fact in facts if fact in text] == facts
    assert count_text(text) <= 80


async def test_an_ignored_turn_rebuilds_one_path_of_the_tree(chat, summary_upstream):
    model = summary_upstream.model("Some small talk.")
    await chat.set_policy(summary_model=model.name, summary_chunk_messages=2, summary_every_turns=1000)
    turns = await small_talk(chat, 53)
    await chat.work("summarize")
    assert len(model.requests) == 51 + 10 + 2 + 1  # leaves, two levels above them, and the rolling summary
    await chat.change(set_ignored, turn_ids=[turns[7].id], ignored=True)
    model.requests.clear()
    await chat.work("summarize")
    assert len(model.requests) == 3


async def test_a_models_summary_is_served_and_logged_without_its_text(chat, summary_upstream):
    model = summary_upstream.model("They talked about Quill.\nNothing is open.")
    await chat.set_policy(summary_model=model.name)
    await small_talk(chat, 14)
    with capture_logs() as logs:
        await chat.work("summarize")
    assert await chat.summary() == {"text": "They talked about Quill.\nNothing is open.", "through_turn": 12}
    assert "They talked about Quill." in text_in(
        await chat.context(max_tokens=450, recall_tokens=0), "summary"
    )
    assert logs[0]["tokens_before"] > logs[0]["tokens_after"] > 0 and "Quill" not in str(logs)


@pytest.mark.parametrize(
    "bad",
    [
        Failure(500),
        Reply(" "),
        Reply("Half a", finish_reason="length"),
        Reply(message_fields={"refusal": "No."}),
        Reply("<think>Where to begin"),
    ],
    ids=["error", "empty", "cut off", "refusal", "only thoughts"],
)
async def test_a_bad_reply_changes_nothing_and_is_retried(chat, summary_upstream, bad):
    await chat.set_policy(summary_model=summary_upstream.model(bad, "At last.").name)
    await small_talk(chat, 7)
    with pytest.raises(Problem):
        await chat.work("summarize")
    assert await chat.summary() is None
    assert (await chat.context(max_tokens=250, recall_tokens=0)).report.summary_through_turn
    await chat.work("summarize")
    assert (await chat.summary())["text"] == "At last."


@pytest.mark.parametrize(
    "thoughts", ["<think>\nHm.\n</think>\n\n", "Hm.</think>", " <thinking>Hm.</thinking>", ""]
)
async def test_a_models_thoughts_are_no_part_of_its_summary(chat, summary_upstream, thoughts):
    await chat.set_policy(summary_model=summary_upstream.model(f"{thoughts}They think it is fine.").name)
    await small_talk(chat, 7)
    await chat.work("summarize")
    assert (await chat.summary())["text"] == "They think it is fine."


async def test_a_slow_summary_does_not_bring_back_erased_text(chat, summary_upstream):
    gate = threading.Event()
    model = summary_upstream.model(Reply("The secret.", gate=gate))
    await chat.set_policy(summary_model=model.name)
    await small_talk(chat, 7)
    job = asyncio.create_task(chat.work("summarize"))
    await eventually(lambda: asyncio.sleep(0, model.requests))
    await chat.change(erase_session)
    gate.set()
    with pytest.raises(JobPostponed):
        await job
    query = "SELECT count(*) FROM summaries WHERE conversation_id = $1"
    assert await chat.services.database.fetchval(query, (await chat.branch()).conversation_id) == 0


async def test_summarising_now_uses_the_summariser_of_today(chat, summary_upstream):
    await small_talk(chat, 12)
    await chat.work("summarize")
    await chat.set_policy(summary_model=summary_upstream.model("By the model.").name)
    await chat.work("summarize_now")
    assert await chat.summary() == {"text": "By the model.", "through_turn": 10}
