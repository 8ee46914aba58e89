"""Whatever the history and the budget, the prompt fits, is valid, is in order and ends with the input."""

import random

import pytest

from app.messages.images import images_of
from app.messages.tokens import count_messages
from app.turns.control.ignoring import set_ignored
from tests.context.samples import assistant, calls, filler, item_step, picture, result, user
from tests.support.prompts import faults_in


def random_text(rng):
    oddity = rng.choice(["", "", "", "\x00\ud800", "<|endoftext|>", "語" * 300, " " * 5000])
    return oddity + filler(rng.random(), rng.choice([0, 3, 12, 12, 40, 400, 4000]))


def random_step(rng, name):
    ids = [f"{name}-{n}" for n in range(rng.choice([1, 1, 2, 6]))]
    answers = [result(id, random_text(rng)) for id in ids if rng.random() < 0.85]
    return rng.choice(
        [
            [user(random_text(rng)), assistant(random_text(rng))],
            [calls(*ids, text=random_text(rng)), *rng.sample(answers, len(answers))],
            [result("stray", random_text(rng))],
            [picture(random_text(rng), rng.getrandbits(32), rng.choice([(64, 64), (2000, 3000)]))],
            item_step(name, random_text(rng))[: rng.choice([1, 2, 3, 3, 3])],
        ]
    )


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
            ]
        )
        context = await chat.context(system="Be brief.", input=input, max_tokens=budget, model=model)
        assert faults_in(context, input) == []
        assert count_messages([m for m in context.messages if m.get("role") != "tool"], model) < budget
        assert sum(len(images_of(message)) for message in context.messages) <= max_images
        assert context.report.turn_ids == [turn.id for turn in turns if turn.id in context.report.turn_ids]
