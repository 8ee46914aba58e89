"""Replies that look alike and say different things, in either order."""

from pathlib import Path

import pytest

from tests.echo.conversation import Conversation

OPENING = (
    "Thank you for writing to us about your heating. A boiler that keeps losing pressure usually has a small "
    "leak, a worn valve or a tired expansion vessel. Start by looking under each radiator for damp patches. "
    "Then read the gauge when the system is cold, and once more when it is hot. "
) + " ".join(f"Radiator {n} should be bled until water comes out at valve {n + 50}." for n in range(40))


def listed():
    lines = Path(__file__).with_name("lookalikes.txt").read_text("utf-8").splitlines()
    return [line.replace("\\n", "\n").split(" || ") for line in lines if line and not line.startswith("#")]


@pytest.mark.parametrize(("one", "other"), listed())
def test_a_lookalike_is_left_alone(embedder, one, other):
    assert Conversation(embedder).replies(one, other).kind is None
    assert Conversation(embedder).replies(other, one).kind is None
    assert Conversation().replies(one, other).kind is None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("In your case, I would replace the valve.", "In your case, I would replace the vessel."),
        ("So the repair is covered.", "So the repair is not covered."),
        ("I recommend option A.", "I recommend option B."),
        ("The answer is yes.", "The answer is no."),
        ("An engineer can come on Monday.", "Meanwhile, keep the pressure above one bar by topping it up."),
        ("", "Switch the boiler off before you touch anything."),
    ],
)
def test_long_replies_that_differ_only_at_the_end_are_left_alone(chat, one, other):
    assert chat.replies(f"{OPENING} {one}", f"{OPENING} {other}").kind is None


@pytest.mark.parametrize(
    ("earlier", "added"),
    [
        ("Le colis 4521 est parti de l'entrepôt", " et le livreur vous appellera avant son passage."),
        ("订单4521已经发货", "，使用顺丰快递。"),
    ],
)
def test_a_reply_that_adds_a_clause_is_left_alone(chat, earlier, added):
    assert chat.replies(f"{earlier}.", earlier + added).kind is None


def test_a_long_reply_with_only_its_last_sentence_reworded_is_an_echo(chat):
    one, other = "Call us if the problem persists.", "If the issue continues, please phone us."
    assert chat.replies(f"{OPENING} {one}", f"{OPENING} {other}").kind == "near"
