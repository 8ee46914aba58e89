"""Whatever the history and the budget, the prompt fits, is valid, is in order and ends with the input."""

import random

import pytest

from app.context.errors import BudgetTooSmall
from app.context.schemas import ContextRequest
from app.messages.model import Message
from app.messages.tokens import count_messages
from app.sessions.branches import set_ignored
from tests.context.samples import (
    assistant,
    block_step,
    calls,
    filler,
    item_run,
    item_step,
    picture,
    result,
    user,
)
from tests.support.prompts import faults_in


def random_text(rng):
    oddity = rng.choice(["", "", "", "\x00\ud800", "<|endoftext|>", "語" * 300, " " * 5000])
    return oddity + filler(rng.random(), rng.choice([0, 3, 12, 12, 40, 400, 4000]))


def random_step(rng, name):
    ids = [f"{name}-{n}" for n in range(rng.choice([1, 1, 2, 6]))]
    answers = [result(id, random_text(rng)) for id in ids if rng.random() < 0.85]
    answered = [id for id in [*ids, "stray"] if rng.random() < 0.7]
    return rng.choice(
        [
            [user(random_text(rng)), assistant(random_text(rng))],
            [calls(*ids, text=random_text(rng)), *rng.sample(answers, len(answers))],
            [result("stray", random_text(rng))],
            [picture(random_text(rng), rng.getrandbits(32), rng.choice([(64, 64), (2000, 3000)]))],
            item_step(name, random_text(rng))[: rng.choice([1, 2, 3, 3, 3])],
            item_run(name, random_text(rng))[: rng.choice([2, 3, 4, 6])],
            block_step(ids, answered, random_text(rng), beside=rng.choice([None, random_text(rng)])),
        ]
    )


def random_exchange(rng, name):
    """A user message and the steps that answer it, as a strict provider accepts them."""
    text = random_text(rng)
    messages = [
        rng.choice([user(text), user(text), user(text) | {"name": name}, picture(text, size=(64, 64))])
    ]
    for step in range(rng.choice([0, 0, 1, 4])):
        ids = [f"{name}-{step}-{n}" for n in range(rng.choice([1, 1, 3]))]
        thought = filler(rng.random(), rng.choice([5, 150]))
        reasoning = [
            {},
            {"reasoning_content": thought},
            {"reasoning_details": [{"type": "reasoning.text", "text": thought, "signature": "s"}]},
            {"content": [{"type": "thinking", "thinking": thought, "signature": "s"}, {"text": text}]},
        ]
        as_chat = [calls(*ids) | rng.choice(reasoning), *(result(id, random_text(rng)) for id in ids)]
        as_blocks = block_step(ids, ids, random_text(rng), beside=rng.choice([None, "Mind the rules."]))
        messages += rng.choice([as_chat, as_blocks])
    return [*messages, assistant(rng.choice([None, random_text(rng), filler(name)]), annotations=[])]


async def prompt_within(chat, budget, **request):
    try:
        return await chat.context(system="Be brief.", max_tokens=budget, **request)
    except BudgetTooSmall as error:
        assert "images and files" in str(error)
        return await chat.context(system="Be brief.", max_tokens=error.fields["required_tokens"], **request)


@pytest.mark.parametrize("seed", range(12))
async def test_roles_alternate_and_the_reasoning_in_progress_stays(chat, seed):
    rng = random.Random(seed)
    await chat.set_policy(
        keep_recent_messages=rng.choice([0, 4, 9]), max_messages=rng.choice([None, None, 4])
    )
    messages = [message for n in range(rng.randint(2, 10)) for message in random_exchange(rng, f"e{n}")]
    history, input, turn_ids = [], [], []
    for message in messages:
        if message["role"] != "assistant":
            input.append(message)
            continue
        if rng.random() < 0.4:
            budget = rng.choice([300, rng.randint(300, 2000), 8000, 200_000])
            context = await prompt_within(chat, budget, input=input, model=rng.choice(["gpt-4o", "llama-3"]))
            assert faults_in(context, input, history) == []
            assert not any("annotations" in message.raw for message in context.messages)
        turn_ids.append((await chat.record(input, [message])).id)
        history, input = [*history, *input, message], []
        if rng.random() < 0.15:
            await chat.change(set_ignored, turn_ids=[rng.choice(turn_ids)], ignored=True)
    for budget in (300, 200_000):
        request, muted = ContextRequest(max_tokens=budget), turn_ids[::2]
        context = await chat.services.contexts.build(
            await chat.branch(), request, [Message.of("user", "And?")], leave_out_replies_of=muted
        )
        assert faults_in(context, [user("And?")], history) == []


@pytest.mark.parametrize("seed", range(20))
async def test_every_prompt_fits_and_is_valid(chat, seed):
    rng = random.Random(seed)
    max_images = rng.choice([0, 2, 5])
    await chat.set_policy(
        max_images=max_images,
        compact=rng.random() < 0.8,
        keep_recent_messages=rng.choice([0, 4, 4, 9]),
        max_messages=rng.choice([None, None, 3, 12]),
    )
    messages = [message for n in range(rng.randint(1, 25)) for message in random_step(rng, f"s{n}")]
    turns = []
    while messages:  # turns end anywhere, also between a call and its result
        middle, end = sorted([rng.randint(0, 4), rng.randint(1, 5)])
        turns.append(await chat.record(messages[:middle], messages[middle:end]))
        messages = messages[end:]
    await chat.change(set_ignored, turn_ids=[turn.id for turn in turns[seed % 7 :: 7]], ignored=True)

    for budget in (200, 300, rng.randint(300, 2000), rng.randint(2000, 16_000), 200_000):
        model = rng.choice(["gpt-4o", "gpt-4o", "gpt-5-mini", "llama-3"])
        input = rng.choice(
            [
                [user(random_text(rng))],
                [picture(random_text(rng))],
                [calls("x", "y"), result("x", random_text(rng)), result("y", random_text(rng))],
                block_step(["x", "y"], ["x", "y"], random_text(rng), beside="Go on."),
                item_run("x", random_text(rng)),
            ]
        )
        context = await prompt_within(chat, budget, input=input, model=model)
        assert faults_in(context, input) == []
        assert context.messages[0] == {"role": "system", "content": "Be brief."}
        assert (
            count_messages([m for m in context.messages if m.raw.get("role") != "tool"], model)
            < context.max_tokens
        )
        assert sum(len(message.images) for message in context.messages) <= max(
            max_images, len(Message(input[-1]).images)
        )
        assert context.report.turn_ids == [turn.id for turn in turns if turn.id in context.report.turn_ids]
