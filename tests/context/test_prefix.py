from itertools import pairwise

from app.services import Services
from tests.context.samples import calls, filler, result, small_talk
from tests.support.chats import Chat
from tests.support.prompts import shares_in, text_in


async def test_most_turns_only_append_to_the_prompt(chat):
    await small_talk(chat, 50)
    prompts = []
    for n in range(50, 130):
        question = filler(2 * n)
        prompts.append((await chat.context(input=question, max_tokens=1600, recall_tokens=0)).messages)
        await chat.record(question, filler(2 * n + 1))
        if n % 17 == 0:
            await chat.work("summarize")
    kept = [later[: len(earlier)] == earlier for earlier, later in pairwise(prompts)]
    assert 0.9 <= sum(kept) / len(kept) < 1


async def test_another_process_builds_the_same_prompt_after_the_workers_ran(chat, unattended_settings):
    await chat.set_policy(summary_chunk_messages=4, summary_target_tokens=60)
    await small_talk(chat, 70)
    before = await chat.context(max_tokens=500, recall_tokens=0)
    await chat.work("summarize")
    other = Services(unattended_settings)
    try:
        after = await Chat(other, chat.ref).context(max_tokens=500, recall_tokens=0)
    finally:
        await other.close()
    assert before.report.summary_through_turn > 50
    assert after.to_json() == before.to_json()


async def test_a_whole_history_in_one_turn_is_windowed_too(chat):
    messages = [{"role": ("user", "assistant")[n % 2], "content": filler(n)} for n in range(601)]
    messages[100]["content"] = "The vault code is 7781-Quartz."
    unstored = await chat.context(input=messages, max_tokens=1000)
    await chat.record(messages, "Noted.")
    stored = await chat.context(input="What is the vault code?", max_tokens=1000)
    assert unstored.messages[-4:] == messages[-4:] and shares_in(unstored)[0].part == "summary"
    assert [source.part for source in shares_in(stored)[-2:]] == ["recall", "input"]
    assert "7781-Quartz" in text_in(stored, "recall")


async def test_a_result_that_can_never_fit_is_cut_once(chat):
    await chat.record("Find the bug.", calls("0"))
    previous = []
    for step, words in enumerate((12_000, 50, 50)):
        input = result(str(step), filler(step, words))
        context = await chat.context(input=input, max_tokens=9000, recall_tokens=0)
        assert context.messages[: len(previous)] == previous and context.report.truncated_messages == 1
        previous = context.messages
        await chat.record(input, calls(str(step + 1)))


async def test_a_marker_lists_the_names_that_were_cut(chat):
    code = f"{filler(0, 900)} def load_rows(path): see app/io.py, e.g. RowReader. {filler(1, 900)}"
    await chat.record("Find the bug.", calls("0"))
    await chat.record(result("0", code), "I will go on.")
    await small_talk(chat, 2)
    context = await chat.context(max_tokens=1000, recall_tokens=0)
    assert "truncated, naming load_rows app/io.py RowReader …]" in context.messages[2].text


async def test_a_long_run_recalls_only_just_after_a_request(chat):
    await chat.record("The vault code is Quartz-7781.", "OK.")
    for turn in range(4):
        await chat.record(filler(turn, 2500), "OK.")
    await chat.record("Open the vault with its code.", calls("0"))
    recalled = []
    for step in range(6):
        input = result(str(step), "Still locked.")
        recalled.append(bool((await chat.context(input=input, max_tokens=9000)).report.recalled_turn_ids))
        await chat.record(input, calls(str(step + 1)))
    assert recalled == [True] * 3 + [False] * 3
