"""`history: "full"`: only what is new is stored, in the place where it belongs."""

import json
import random

import pytest

from tests.gateway.chats import assistant, result, texts, user
from tests.support.sessions import ok
from tests.support.upstream import call


def talk(words):
    """Questions and answers in turn."""
    return [(assistant if index % 2 else user)(word) for index, word in enumerate(words.split())]


async def stored(session, words):
    said = words.split()
    return [await session.record(*pair) for pair in zip(said[::2], said[1::2], strict=True)]


async def placed(session, messages, output="out", **body):
    """The parent's number, and the texts that were taken for new."""
    turn = await session.record(
        talk(messages) if isinstance(messages, str) else messages, output, history="full", **body
    )
    numbers = {each["id"]: each["turn_number"] for each in await session.turns(branch="all")}
    return numbers.get(turn["parent_id"], 0), " ".join(map(str, texts(turn["input"])))


@pytest.mark.parametrize(
    ("history", "resent", "expected"),
    [
        ("q1 a1 q2 a2", "q1 a1 q2 a2 q3", (2, "q3")),
        ("q1 a1 q2 a2", "q1 a1 q2 a2 q3 a3 q4", (2, "q3 a3 q4")),
        ("q1 a1 q2 a2 q3 a3", "q3 a3 q4", (3, "q4")),
        ("q1 a1 q2 a2 q3 a3", "q1 a1 q3 a3 q4", (3, "q4")),
        ("q1 a1 q2 a2 q3 a3 q4 a4", "q1 a1 q2 a2 q4 a4 q5", (2, "q4 a4 q5")),
        ("q1 a1 q2 a2", "q1 a1 q2", (1, "q2")),
        ("q1 a1 q2 a2", "q2", (1, "q2")),
        ("q1 a1 q2 a2 q3 a3 q4 a4 q5 a5 q6 a6", "q1 a1 q2", (1, "q2")),
        ("q1 a1 q2 a2", "q1 a1 other", (1, "other")),
        ("q1 a1 q2 a2", "q1 a1 q2 other q3", (1, "q2 other q3")),
        ("q1 a1 q2 a2", "other a1 q2 a2 q3", (0, "other a1 q2 a2 q3")),
        ("q1 a1 yes a2 q3 a3", "yes", (0, "yes")),
        ("q1 a1 q2 a2 yes a3", "q1 a1 yes", (1, "yes")),
        ("go ok go ok go ok", "go ok go ok go ok go", (3, "go")),
        ("go ok go ok go ok", "go ok go ok go", (2, "go")),
        ("go ok stop fine go ok", "go ok stop", (3, "stop")),
    ],
)
async def test_where_a_history_goes(session, history, resent, expected):
    await stored(session, history)
    assert await placed(session, resent) == expected


async def test_a_window_may_start_or_end_inside_a_turn(session):
    await session.record(talk("q1 a1 q2 a2 q3"), "a3")
    assert await placed(session, talk("q1 a1 q2 a2 q3 a3 q4")[3:]) == (1, "q4")
    assert await placed(session, "q1 a1 q2") == (0, "q1 a1 q2")


async def test_a_client_can_switch_back_to_an_older_branch(session):
    await stored(session, "q1 a1 q2 a2 q3 a3")
    await placed(session, "q1 a1 other")
    assert await placed(session, "q1 a1 q2 a2 q3 a3 q4") == (3, "q4")
    assert await placed(session, "other out more") == (4, "more")
    assert texts(await session.messages()) == ["q1", "a1", "other", "out", "more", "out"]


async def test_a_named_parent_keeps_the_search_on_its_branch(session):
    first, _ = await stored(session, "q1 a1 q2 a2")
    assert await placed(session, "q1 a1 q2 a2 q3", parent_id=first["id"]) == (1, "q2 a2 q3")
    assert await placed(session, "q1 a1 q2", parent_id="root") == (0, "q1 a1 q2")


async def test_what_clients_change_in_passing_is_no_edit(session):
    made = call("find", name="Zoë", price=2.0)
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    caption = {"type": "text", "text": "Find this."}
    await session.record(
        [user([picture]), user([caption, picture])], assistant("<think>Hm.</think>\nOn it. ")
    )
    await session.record([], [{"type": "reasoning", "id": "r1"}, assistant(None) | {"tool_calls": [made]}])
    respelt = made | {"index": 0, "function": {"name": "find", "arguments": '{"price":2,"name":"Zoë"}'}}
    resent = [
        {"role": "system", "content": "It is noon."},
        user([caption, {"type": "text", "text": "[Image removed to save space]"}]),
        assistant([{"type": "text", "text": "On it."}]) | {"refusal": None},
        assistant("") | {"tool_calls": [respelt]},
        result(made, "found"),
    ]
    assert await placed(session, resent) == (2, "found")


async def test_results_that_were_stored_as_output_are_not_stored_again(session):
    made = call("find")
    step = [assistant(None) | {"tool_calls": [made]}, result(made, "found")]
    await session.record("q1", step)
    assert await placed(session, [user("q1"), *step]) == (1, "")


async def test_context_takes_the_system_prompt_and_leaves_ignored_turns_out(session):
    _, second, _ = await stored(session, "q1 a1 q2 a2 q3 a3")
    ok(await session.post("/ignore", turn_ids=[second["id"]]))
    history = [{"role": "system", "content": "rules"}, *talk("q1 a1 q2 a2 q3 a3 q4")]
    expected = ["rules", "q1", "a1", "q3", "a3", "q4"]
    assert texts((await session.context(input=history, history="full"))["messages"]) == expected
    turn = await session.open(history, history="full", context={})
    assert (texts(turn["input"]), texts(turn["context"]["messages"])) == (["q4"], expected)


async def test_erased_and_popped_messages_stay_out(session):
    _, second, _ = await stored(session, "q1 ok secret ok q3 a3")
    ok(await session.request("DELETE", f"/turns/{second['id']}"))
    ok(await session.post("/pop"))
    assert await placed(session, "q1 ok secret ok q3 a3 q4") == (3, "q4")
    assert await placed(session, "q1 ok secret ok q3 a3 q4 out q5") == (4, "q5")


@pytest.mark.parametrize("keep_last", [0, 1])
async def test_words_that_were_forgotten_may_be_said_again(session, keep_last):
    await stored(session, "yes ok secret noted q3 a3")
    ok(await session.post("/forget", keep_last=keep_last))
    history = "yes ok secret noted q3 a3"
    for question, answer in (("yes", "ok"), ("q5", "ok"), ("yes", "a6"), ("q7", "a7")):
        assert (await placed(session, f"{history} {question}", answer))[1] == question
        history += f" {question} {answer}"
    assert texts(await session.messages()) == history.split()[6 - 2 * keep_last :]


async def test_a_question_that_was_forgotten_unanswered_stays_out(session):
    await stored(session, "q1 a1")
    await session.open("secret")
    ok(await session.post("/forget"))
    assert await placed(session, [*talk("q1 a1 secret"), user("q3")]) == (0, "q3")


@pytest.mark.parametrize("seed", range(3))
async def test_the_active_branch_is_always_the_clients_history(session, seed):
    rng = random.Random(seed)
    histories = [[]]
    for number in range(30):
        history = rng.choice(histories[-1:] * 6 + histories)
        if rng.random() < 0.2:
            history = history[: 2 * rng.randrange(len(history) // 2 + 1)]
        sent = [*history, user(rng.choice(["yes", "no"]) if history else f"start {number}")]
        reply = assistant(rng.choice(["ok", "ok", f"a{number}"]))
        turn = await session.record(sent, reply, history="full")
        histories.append([*sent, reply])
        assert turn["input"] == sent[-1:]
        assert await session.messages() == histories[-1], json.dumps(sent)


async def test_a_history_of_identical_messages_may_outgrow_the_limit_of_one_turn(session):
    history = talk("go ok " * 5000)
    await session.record(history[:-1], history[-1])
    assert await placed(session, [*history, user("go")]) == (1, "go")


def rewritten(number, retrieves, appends):
    """An exchange as it is first sent and answered, and as the client resends it."""
    question, answer = f"question {number}", f"answer {number}"
    first = f"Passage {number} of the manual.\n\n{question}" if retrieves else question
    return (user(first), answer), [user(question), assistant(answer + " [checked]" * appends)]


@pytest.mark.parametrize(("retrieves", "appends"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("removal", ["forget", "session", "last turn", "ignore"])
async def test_rewritten_messages_are_stored_once_and_stay_out(session, retrieves, appends, removal):
    history = []

    async def say(number):
        (asked, answer), resent = rewritten(number, retrieves, appends)
        turn = await session.open([*history, asked], history="full", context={})
        ok(await session.complete(turn, answer))
        assert turn["input"] == [asked]
        history.extend(resent)
        return turn

    last = [await say(number) for number in (1, 2, 3)][-1]
    assert len(await session.messages()) == 6
    if removal in ("forget", "ignore"):
        ok(await session.post(f"/{removal}", **({"turn_ids": [last["id"]]} if removal == "ignore" else {})))
    else:
        ok(await session.request("DELETE", "" if removal == "session" else f"/turns/{last['id']}"))
    kept = [] if removal in ("forget", "session") else [1, 2]
    for number in (4, 5, 6):
        replies = texts((await say(number))["context"]["messages"])[1::2]
        assert replies == [f"answer {each}" for each in kept]
        kept.append(number)


async def test_a_rewriting_client_may_trim_regenerate_and_edit(session):
    history = []
    for number in (1, 2, 3, 4):
        (asked, answer), resent = rewritten(number, True, True)
        assert await placed(session, [*history[-2:], asked], answer) == (number - 1, asked["content"])
        history += resent
    assert await placed(session, [*history[:4], user("question 3")]) == (2, "question 3")
    assert await placed(session, [*history[:2], user("other")]) == (1, "other")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Book Rome in May", "It is 42"),
        ("Book Rome in May", "It is"),
        ("Book Rome in May", "Not so: it is 4"),
        ("Book Rome", "It is 4"),
        ("Book Rome in May for two adults", "It is 4"),
        ("Book Oslo in May", "It is 4"),
    ],
)
async def test_an_edit_that_looks_like_a_rewrite_branches(session, question, answer):
    await stored(session, "q1 a1")
    await session.record("Book Rome in May", "It is 4")
    resent = [*talk("q1 a1"), user(question), assistant(answer), user("q3")]
    assert await placed(session, resent) == (1, f"{question} {answer} q3")


async def test_a_forgotten_reply_that_is_said_again_does_not_make_the_history_new(session):
    await stored(session, "q1 sorry")
    ok(await session.post("/forget"))
    history = "q1 sorry unstored sorry"
    for question, answer in (("q2", "a2"), ("q3", "sorry"), ("q4", "a4"), ("q5", "a5")):
        assert (await placed(session, f"{history} {question}", answer))[1] == question
        history += f" {question} {answer}"


async def test_an_unrecorded_exchange_with_a_forgotten_reply_does_not_fork_the_history(session):
    await stored(session, "q0 sorry")
    ok(await session.post("/forget"))
    await placed(session, "q0 sorry q1", "a1")
    history = "q0 sorry q1 a1 unstored sorry"
    for parent, (question, answer) in enumerate((("q2", "a2"), ("q3", "sorry"), ("q4", "a4")), start=2):
        assert await placed(session, f"{history} {question}", answer) == (parent, question)
        history += f" {question} {answer}"


async def test_a_forgotten_reply_that_was_said_again_is_kept_from_an_unrecorded_exchange(session):
    await stored(session, "q0 sorry")
    ok(await session.post("/forget"))
    await placed(session, "q0 sorry q1", "sorry")
    assert await placed(session, "q0 sorry q1 sorry unstored sorry q2", "a2") == (2, "unstored sorry q2")
    assert await placed(session, "q0 sorry q1 sorry unstored sorry q2 a2 q3") == (3, "q3")


@pytest.mark.parametrize("reply", ["sorry", "well sorry"])
async def test_the_reply_to_a_question_forgotten_in_flight_may_be_said_again(session, reply):
    replies = [assistant(word) for word in reply.split()]
    await session.open([user("q0")], history="full")
    ok(await session.post("/forget"))
    history = [user("q0"), *replies]  # as an observed client gets it all the same
    for question, answer in (("q1", [assistant("a1")]), ("q2", replies), ("q3", [assistant("a3")])):
        assert (await placed(session, [*history, user(question)], answer))[1] == question
        history += [user(question), *answer]
    assert await placed(session, [*history, user("q4")]) == (4, "q4")


@pytest.mark.parametrize("seed", range(20))
async def test_outages_and_erasures_around_a_stock_reply_never_fork_or_store_twice(session, seed):
    chance, history, kept, seen = random.Random(seed), [], [], set()
    for step in range(16):
        question, answer = f"q{step}", "sorry" if chance.random() < 0.45 else f"a{step}"
        action = chance.random()
        if action < 0.25:  # it passed unrecorded
            history += [question, answer]
        elif action < 0.33 and kept:
            ok(await session.post("/forget"))
            kept = []
        elif action < 0.45 and kept:
            ok(await session.request("DELETE", f"/turns/{kept.pop(chance.randrange(len(kept)))}"))
        elif action < 0.53:  # it was forgotten in flight, and its client got the reply
            await session.open(talk(" ".join([*history, question])), history="full")
            ok(await session.post("/forget"))
            seen.add(question)
            kept = []
            history += [question, answer]
        else:
            turn = await session.record(talk(" ".join([*history, question])), answer, history="full")
            assert seen.isdisjoint(texts(turn["input"]))
            seen |= {*texts(turn["input"]), answer} - {"sorry"}
            kept.append(turn["id"])
            history += [question, answer]
    parents = [turn["parent_id"] for turn in await session.turns(branch="all")]
    assert len(set(parents)) == len(parents)
