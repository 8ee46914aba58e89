"""The user's newest request stays whole in a long run."""

import pytest

from tests.context.samples import assistant, calls, filler, result, user
from tests.support.prompts import faults_in, text_in

TASK = " ".join(filler(seed) for seed in range(12))


async def run(chat, steps, words):
    """Gives each step's input and the history before it, after a first task that is done."""
    history = [user("Fix the build."), assistant("It is fixed."), user(TASK), calls("0")]
    await chat.record(history[0], history[1])
    await chat.record(history[2], history[3])
    for step in range(steps):
        input, output = result(str(step), filler(step, words)), calls(str(step + 1))
        yield input, history
        await chat.record(input, output)
        history += [input, output]


@pytest.mark.parametrize(("steps", "words"), [(45, 40), (4, 2000)], ids=["many steps", "large results"])
async def test_a_later_task_survives(chat, steps, words):
    async for input, history in run(chat, steps, words):
        context = await chat.context(input=input, max_tokens=700)
        assert not faults_in(context, [input], history)
        assert TASK in text_in(context, "window")


async def test_the_newest_input_is_not_cut_for_it(chat):
    async for input, history in run(chat, 2, 520):
        context = await chat.context(input=input, max_tokens=700)
        assert not faults_in(context, [input], history)
        assert input["content"] in text_in(context) and TASK not in text_in(context)


async def test_it_is_kept_from_a_history_that_is_all_input(chat):
    steps = [message for n in range(40) for message in (calls(str(n)), result(str(n), filler(n, 40)))]
    sent = [user("Fix the build."), assistant("It is fixed."), user(TASK), *steps]
    context = await chat.context(input=sent, max_tokens=700)
    assert not faults_in(context, sent, []) and TASK in text_in(context)
