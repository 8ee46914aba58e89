"""What providers demand of a prompt, and what the newest input keeps."""

import pytest

from app.context.errors import BudgetTooSmall
from app.sessions.branches import set_ignored
from tests.context.samples import (
    assistant,
    block_step,
    calls,
    filler,
    item_run,
    picture,
    result,
    small_talk,
    user,
)
from tests.support.prompts import faults_in, role_faults

FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}
IMAGES = [picture("", n, (64, 64))["content"][1] for n in range(8)]


async def test_summary_and_excerpts_join_a_user_message_and_report_their_share(chat):
    await chat.record("The vault code is 7781.", "Noted.")
    await small_talk(chat, 30)
    context = await chat.context(input="What is the vault code?", max_tokens=900, recall_tokens=150)
    first, *_, last = context.to_json()["report"]["sources"]
    assert role_faults(context.messages) == set()
    assert context.messages[0].raw["content"].startswith("<conversation_summary>")
    assert context.messages[-1].raw["content"].endswith("</recalled_excerpts>\n\nWhat is the vault code?")
    for source, part, note in ((first, "window", "summary"), (last, "input", "recall")):
        [share] = source["joined"]
        assert (source["part"], source["changed"], share["part"]) == (part, True, note)
        assert 0 < share["tokens"] < source["tokens"]


async def test_what_the_caller_put_side_by_side_stays(chat):
    history = [assistant("Hi."), user("A."), user("B."), calls("a"), result("a", "x"), user("C.")]
    await chat.record(history[:2], [])
    await chat.record(history[2:], [assistant("D."), assistant("E.")])
    assert (await chat.context()).messages == [*history, assistant("D."), assistant("E.")]


async def test_a_hidden_reply_leaves_no_user_message_after_a_tool_result(chat):
    await chat.record("Go.", [calls("a"), result("a", "x")])
    hidden = await chat.record([], "Done.")
    await chat.change(set_ignored, turn_ids=[hidden.id], ignored=True)
    roles = [message.raw["role"] for message in (await chat.context(input="And?")).messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize("empty", [None, "", " \n", []])
async def test_an_empty_reply_is_left_out(chat, empty):
    turn = await chat.record("Hello?", [assistant(empty, refusal=None, tool_calls=[])])
    context = await chat.context(input="Anyone?")
    assert (context.messages, context.report.turn_ids) == ([user("Hello?\n\nAnyone?")], [turn.id])


async def test_a_stored_reply_loses_only_what_providers_refuse(chat):
    blank = {"refusal": "", "audio": {"id": "", "data": ""}, "function_call": {"name": "", "arguments": ""}}
    kept = calls("a") | {"reasoning_content": "", "extra_content": {"google": {"thought_signature": "s"}}}
    call = kept["tool_calls"][0] | {"index": 0, "custom": {"name": "", "input": ""}}
    given = [assistant("Hi.", annotations=[]), user("Go.")]
    await chat.record(given, [kept | blank | {"annotations": [], "tool_calls": [call]}])
    await chat.record([result("a", "x")], [assistant(None, refusal="No.", reasoning=None, tool_calls=[])])
    context = await chat.context()
    assert context.messages == [*given, kept, result("a", "x"), assistant(None, refusal="No.")]
    assert not any(source.changed for source in context.report.sources)


@pytest.mark.parametrize("input", [[user([*IMAGES, FILE])], [*(user([part]) for part in IMAGES), user("?")]])
@pytest.mark.parametrize("max_images", [0, 5])
async def test_the_newest_input_keeps_its_attachments(chat, input, max_images):
    await chat.set_policy(max_images=max_images)
    await chat.record([picture("Old.")], "Seen.")
    context = await chat.context(input=input)
    assert (context.messages[2:], context.report.images_removed) == (input, 1)


async def test_its_text_is_cut_before_its_attachments_and_then_the_error_names_them(chat):
    input = [user([{"type": "text", "text": filler(1, 3000)}, IMAGES[0], FILE]), user("Compare them.")]
    with pytest.raises(BudgetTooSmall, match="images and files take 1255") as refused:
        await chat.context(input=input, max_tokens=1000)
    for budget in (refused.value.fields["required_tokens"], 2000):
        context = await chat.context(input=input, max_tokens=budget)
        assert faults_in(context, input) == []
        assert context.messages[0].raw["content"][1:] == [IMAGES[0], FILE]


async def test_an_input_that_fits_is_whole_at_the_cost_of_older_messages(chat):
    await chat.record(filler(1, 900), filler(2, 900))
    input = [user(filler(3, 700)), user("Sum it up.")]
    context = await chat.context(input=input, max_tokens=1000, recall_tokens=0)
    assert context.messages[-2:] == input


@pytest.mark.parametrize(
    "reasoning",
    [
        {"reasoning_content": filler(1, 200)},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x" * 800}]},
        {"content": [{"type": "thinking", "thinking": filler(1, 200), "signature": "abc"}]},
    ],
)
async def test_the_reasoning_in_progress_comes_back_as_it_was_sent(chat, reasoning):
    await small_talk(chat, 10)
    await chat.record("Go.", [calls("a") | reasoning])
    context = await chat.context(input=[result("a", filler(2, 3000))], max_tokens=600)
    assert (context.messages[-2], context.report.truncated_messages > 0) == (calls("a") | reasoning, True)


async def test_a_placeholder_joins_the_other_results_and_a_stray_one_leaves_them(chat):
    await chat.record(
        "Go.", [*block_step(["a", "b"], ["b", "stray"], "x", beside="Hurry."), assistant("Done.")]
    )
    context = await chat.context()
    blocks = context.messages[2].raw["content"]
    assert [block.get("tool_use_id") or block["text"] for block in blocks] == ["a", "b", "Hurry."]
    assert (len(context.messages), faults_in(context)) == (4, [])


async def test_results_whose_calls_are_hidden_go_in_as_text_with_the_words_beside_them(chat):
    _, results = block_step(["a"], ["a"], "It is 7781.", beside="Hurry.")
    [message] = (await chat.context(input=[results])).messages
    assert (message.role, message.text.endswith("It is 7781.\nHurry.")) == ("user", True)


async def test_whole_steps_of_blocks_and_items_come_back_as_they_were_sent(chat):
    history = [user("Go."), *block_step(["a", "b"], ["b", "a"], "x", beside="Hurry."), *item_run("c", "y")]
    await chat.record(history, [assistant("Done.")])
    assert (await chat.context()).messages == [*history, assistant("Done.")]


async def test_an_approval_stays_or_goes_with_its_request(chat):
    for n in range(6):
        await chat.record("Go.", [*item_run(f"c{n}", filler(n)), assistant("Done.")])
    for budget in range(200, 700, 70):
        sent = [message.raw for message in (await chat.context(max_tokens=budget, recall_tokens=0)).messages]
        asked = [item["id"] for item in sent if item.get("type") == "mcp_approval_request"]
        assert [item["approval_request_id"] for item in sent if "approve" in item] == asked
