import json

import pytest

from tests.echo.conversation import Conversation

VERSES = [
    "The river runs beside the mill and turns the heavy wheel",
    "A heron waits among the reeds to catch a silver eel",
    "The miller sleeps beneath the oak and dreams of golden grain",
]


@pytest.mark.parametrize(
    "reply",
    [
        "I will check that for you. " * 3,
        "I am sorry about that.\n" * 20,
        "Here is what I found. " + "The file is missing. So I must create the file. " * 4 + "The file is",
        "The answer is that " + "it depends on the thing that " * 10,
        "Well, " + "the " * 40,
        "I need more data. Let me think it over. I need more data. I need more data. "
        "Let me think it over. Let me think it over. I need more data.",
        "Lo siento, no puedo ayudar con eso. " * 5,
        "我会马上为您查询订单。" * 5,
        "申し訳ございません" * 12,
        pytest.param("It goes on and on without an end. " * 20_000, id="huge"),
    ],
)
def test_a_reply_that_circles_is_caught(reply):
    verdict = Conversation().turn("Hello.", reply)
    assert (verdict.is_echo, verdict.kind, verdict.matched_turn_id) == (True, "self_repeat", None)
    assert verdict.advice


@pytest.mark.parametrize(
    "reply",
    [
        "| Service | State |\n|---|---|\n" + "| the web server | is up and running |\n" * 12,
        "".join(f"{n}. The check has passed with no warnings.\n" for n in range(1, 12)),
        "- Stir the pot and wait a minute\n" * 6,
        "```\n" + "print this line of the text\n" * 12 + "```",
        "total = total + step(value)\n" * 12,
        json.dumps([{"state": "up and running", "zone": "north"}] * 12, indent=2),
        json.dumps([{"state": "up and running", "zone": "north"}] * 12),
        "name,state,zone\n" + "web server,up,north\n" * 12,
        "The matrix row is " + "0, " * 60,
        " ".join(f"On day {n} the shop opens at nine and closes at five." for n in range(1, 12)),
        "\n".join(f"{verse}\nAnd the rain keeps falling down" for verse in VERSES),
        "No, no, no, that is very, very, very wrong.",
        "Keep the receipt safe. You will need it for any return. I repeat: keep the receipt safe.",
    ],
)
def test_tables_lists_code_and_refrains_are_left_alone(reply):
    assert Conversation().turn("Hello.", reply).kind is None


def test_lines_that_the_user_ordered_are_excused():
    verdict = Conversation().turn("Write this ten times.", "I will not talk in class. " * 10)
    assert (verdict.is_echo, verdict.excused) == (False, "asked_to_repeat")
