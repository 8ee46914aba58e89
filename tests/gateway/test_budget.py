import pytest

from app.llm.windows import UNKNOWN_WINDOW, ModelWindows
from tests.gateway.chats import assistant, tokens_in, user


@pytest.mark.parametrize(
    ("model", "reply_tokens", "budget"),
    [
        ("gpt-4o", 1000, 127_000),
        ("openai/gpt-4", None, 6144),
        ("gpt-5", None, 272_000),
        ("home-made", 10, UNKNOWN_WINDOW - 10),
    ],
)
def test_the_budget_is_the_models_window_less_the_reply(model, reply_tokens, budget):
    assert ModelWindows().budget("tenant", model, reply_tokens, UNKNOWN_WINDOW) == budget


@pytest.mark.parametrize(
    ("headers", "least", "most"), [({}, 300, 900), ({"X-Max-Context-Tokens": "300"}, 0, 300)]
)
async def test_the_header_comes_before_the_policy(chat, headers, least, most):
    await chat.session.set_policy(max_tokens=900)
    history = [role(f"Note {number}: " + "word " * 100) for number in range(10) for role in (user, assistant)]
    await chat.send([*history, user("Well?")], headers=headers)
    assert least < tokens_in(chat.last_prompt) <= most


async def test_a_model_of_unknown_window_gets_a_long_history_whole(chat):
    history = [user("word " * 140_000), assistant("Noted."), user("Well?")]
    await chat.send(history)
    assert chat.last_prompt == history
