import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from openai.types.responses import Response

from antiecho_client import (
    Antiecho,
    BudgetTooSmall,
    EchoRejected,
    IdempotencyKeyReused,
    LeaseLost,
    SessionBusy,
    TurnInProgress,
)
from app.local.process import wait_until
from tests.client.faults import over_network

REPLY = "Please restart your router and wait two minutes before you try again."


def test_the_first_snippet_asks_the_model_once_and_leaves_no_socket_open(api):
    event_id, prompts = uuid4(), []

    def my_model(messages):
        prompts.append(messages)
        gc.collect()  # the client itself is unreferenced by now
        return "It ships today."

    for _ in range(2):
        with Antiecho(api.url).session("customer-42").turn("Where is order 12?", key=event_id) as turn:
            if not turn.done:
                turn.complete(my_model(turn.messages))
        assert turn.text == "It ships today."
    del turn
    gc.collect()

    assert prompts == [[{"role": "user", "content": "Where is order 12?"}]]


def test_the_prompt_has_the_system_text_and_the_history(chat):
    chat.record("I am Ada.", "Hello, Ada.")
    with chat.turn("Who am I?", system="Be brief.", max_tokens=500, metadata={"channel": "sms"}) as turn:
        turn.complete("Ada.", cost_cents=0.5)

    assert [m["content"] for m in turn.messages] == ["Be brief.", "I am Ada.", "Hello, Ada.", "Who am I?"]
    assert turn.context["max_tokens"] == 500
    assert (turn.info["metadata"], turn.info["cost_cents"]) == ({"channel": "sms"}, 0.5)


def test_a_redelivery_waits_for_the_first_delivery(api, chat):
    with over_network(api, chat.id) as (network, twin), ThreadPoolExecutor(1) as thread:

        def redeliver():
            with twin.turn("Hello", key="k") as turn:
                return turn.done, turn.text

        with chat.turn("Hello", key="k") as first:
            second = thread.submit(redeliver)
            assert wait_until(lambda: network.count("/turns") > 1, 30)
            first.complete("Hi.")
        assert second.result(30) == (True, "Hi.")


def test_waiting_ends(chat):
    with chat.turn("Hello", key="k"):
        with pytest.raises(TurnInProgress), chat.turn("Hello", key="k", wait_seconds=0.1):
            pass
        with pytest.raises(SessionBusy):
            chat.record("Other", "Reply", on_busy="reject")


def test_the_lease_is_renewed_until_the_turn_ends(api, chat):
    with over_network(api, chat.id) as (network, session):
        with session.turn("Think hard.", lease_seconds=0.3) as turn:
            opened_until = turn.info["lease_expires_at"]
            assert wait_until(lambda: network.count("/heartbeat") > 1, 30)
            assert chat.get_turn(turn.id)["lease_expires_at"] > opened_until
            turn.complete("Done.")
        assert wait_until(lambda: all(t.name != "antiecho-lease" for t in threading.enumerate()), 30)


@pytest.mark.parametrize("error", [ValueError("secret"), KeyboardInterrupt()])
def test_an_exception_fails_the_turn_and_the_key_opens_it_again(chat, error):
    with pytest.raises(type(error)), chat.turn("Hello", key="k") as failed:
        raise error
    assert (failed.info["status"], failed.info["fail_reason"]) == ("FAILED", type(error).__name__)

    with chat.turn("Hello", key="k", on_busy="reject") as again:
        assert (again.id, again.done) == (failed.id, False)


def test_a_block_left_early_fails_the_turn(chat):
    with chat.turn("Hello") as turn:
        pass
    assert (turn.done, turn.text, chat.get_turn(turn.id)["status"]) == (False, "", "FAILED")


def test_an_exception_after_complete_keeps_the_turn(chat):
    with pytest.raises(OSError), chat.turn("Hello") as turn:
        turn.complete("Hi.")
        raise OSError
    assert chat.get_turn(turn.id)["status"] == "COMPLETED"


def test_a_rejected_echo_leaves_the_turn_open_for_another_draft(chat):
    first = chat.record("My line is down.", REPLY)
    with chat.turn("Still down.") as turn:
        with pytest.raises(EchoRejected) as rejected:
            turn.complete(REPLY, on_echo="reject")
        assert not turn.done
        turn.complete("I will send a technician.", on_echo="reject")

    assert rejected.value.echo["matched_turn_id"] == first["id"]
    assert (turn.text, turn.echo["is_echo"]) == ("I will send a technician.", False)


def test_an_interrupted_turn_cannot_complete(chat):
    with pytest.raises(LeaseLost), chat.turn("Book Monday.") as turn:
        chat.record("No, Tuesday.", "Booked for Tuesday.", on_busy="interrupt")
        turn.complete("Booked for Monday.")


def test_a_budget_that_is_too_small_names_what_it_takes(chat):
    with pytest.raises(BudgetTooSmall) as error, chat.turn("Hi", system="word " * 100, max_tokens=20):
        pass
    assert error.value.required_tokens > 100


def test_any_id_key_and_text_survive(client):
    session = client.session(f"ü?#%2F 🙂+{uuid4().hex}")
    text = "nul \x00, lone \ud83d, <|endoftext|>"
    keys = ["k", " k", "k ", '"k"', "k\n", "ключ", "\ud800", "x" * 256, "x" * 257, 0]
    for _ in range(2):
        turns = [session.record(text, text, key=key) for key in keys]

    assert [turn["turn_number"] for turn in turns] == list(range(1, len(keys) + 1))
    assert (turns[0]["session_id"], turns[0]["output"][0]["content"]) == (session.id, text)
    with pytest.raises(IdempotencyKeyReused):
        session.record("Other", "Reply", key="k")


async def test_a_plain_key_is_the_same_key_for_other_clients(client, session):
    first = await session.record("Hello", "Hi.", key="evt 1")
    assert client.session(session.id).record("Hello", "Hi.", key="evt 1")["id"] == first["id"]


def test_sdk_objects_are_taken_as_output(chat):
    message = ChatCompletionMessage(role="assistant", content="One.")
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    completion = ChatCompletion.construct(
        object="chat.completion", model="gpt-4o", usage=usage, choices=[{"message": message}]
    )
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Two."}]}
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    response = Response.construct(object="response", model="gpt-5", output=[thought, said])

    turns = []
    for output in (message, [message], completion, response):
        with chat.turn("Count.") as turn:
            turn.complete(output)
        turns.append(turn)

    assert [turn.text for turn in turns] == ["One.", "One.", "One.", "Two."]
    assert turns[0].output == [{"role": "assistant", "content": "One."}]
    assert (turns[2].info["usage"], turns[2].info["cost_cents"] > 0) == (usage, True)
    assert turns[3].output == [thought, said]


def test_mistakes_are_named_before_anything_is_sent(client, chat):
    for session_id in ("", ".", "..", "a/turns", None):
        with pytest.raises(ValueError, match="An id can't"):
            client.session(session_id)
    with pytest.raises(ValueError, match="key is empty"):
        chat.turn("Hello", key="")
    with pytest.raises(TypeError, match="output is None"):
        chat.record("Hello", None)
    with pytest.raises(TypeError, match="A set can't"):
        chat.record("Hello", {"Hi."})
    with pytest.raises(RuntimeError, match="not open yet"):
        chat.turn("Hello").complete("Hi.")
    with pytest.raises(ValueError, match="http://"):
        Antiecho("127.0.0.1:8000")
