import json
from uuid import uuid4

import pytest

from antiecho_client import NothingToUndo, SessionNotFound, ThreadNotFound, ToolNotFound, TurnErased

REPLY = "Please restart your router and wait two minutes before you try again."


def texts(session):
    return " ".join(message["content"] for message in session.messages())


@pytest.fixture
def ids(chat):
    return [chat.record(question, question.upper())["id"] for question in "abc"]


def test_reading(client, chat, ids):
    first = chat.turns(limit=2)
    rest = chat.turns(limit=2, after=first["next"])

    assert [turn["id"] for turn in first["items"] + rest["items"]] == ids
    assert chat.messages(last=1) == [{"role": "assistant", "content": "C"}]
    assert [found["head_id"] for found in client.sessions(search=chat.id)["items"]] == ids[-1:]
    assert [m["content"] for m in chat.context("d", turn_id=ids[0])["messages"]] == ["a", "A", "d"]
    with pytest.raises(SessionNotFound):
        client.session(uuid4().hex).info()


def test_threads(chat, ids):
    with chat.turn("My line is down.", thread="support") as turn:
        assert [message["content"] for message in turn.messages] == ["My line is down."]
        turn.complete(REPLY)
    main, support = chat.threads()["items"]

    assert (main["head_id"], support["name"], support["id"]) == (ids[-1], "support", turn.info["thread_id"])
    assert [found["id"] for found in chat.turns(thread_id=support["id"])["items"]] == [turn.id]
    assert chat.context(thread="support")["messages"] == chat.messages(thread_id=support["id"])
    assert chat.echo_check(REPLY, input="Still down.", thread="support")["kind"] == "exact"
    assert [item["id"] for item in json.loads(chat.call_tool("list_context", thread="support"))["items"]] == [
        turn.id
    ]
    assert chat.pop(thread="support")["content"] == REPLY
    with pytest.raises(ThreadNotFound):
        chat.turns(thread_id=str(uuid4()))


def test_an_echo_check(chat):
    chat.record("My line is down.", REPLY)
    assert chat.echo_check(REPLY, input="Still down.")["kind"] == "exact"


def test_a_policy_is_set_and_taken_back(chat):
    assert chat.set_policy(max_images=1)["policy"]["max_images"] == 1
    assert chat.set_policy(max_images=None)["policy"]["max_images"] == 5


def test_a_summary_is_asked_for(chat, ids):
    chat.summarize()
    state = chat.info()
    assert state["pending_jobs"] or state["summary"]


def test_ignoring_branching_and_popping(chat, ids):
    chat.ignore(*ids[:2])
    chat.unignore(ids[0])
    assert texts(chat) == "a A c C"
    chat.set_head(ids[0])
    assert [chat.pop(), texts(chat)] == [{"role": "assistant", "content": "A"}, "a"]


def test_forgetting_and_erasing(chat, ids):
    chat.forget(keep_last=1)
    assert texts(chat) == "c C"
    chat.undo_forget()
    with pytest.raises(NothingToUndo):
        chat.undo_forget()
    chat.erase_turn(ids[1])
    assert texts(chat) == "a A c C"
    with pytest.raises(TurnErased):
        chat.get_turn(ids[1])
    chat.erase()
    assert (texts(chat), chat.pop()) == ("", None)


def test_an_export_and_a_transcript_are_imported(client, chat, ids):
    copy, other = client.session(uuid4().hex), client.session(uuid4().hex)
    copy.import_jsonl(chat.export_jsonl())
    other.import_jsonl("\n".join(map(json.dumps, chat.messages())))
    assert texts(copy) == texts(other) == "a A b B c C"


def test_a_models_mistakes_with_a_tool_go_back_to_the_model(client, chat, ids):
    names = [tool["function"]["name"] for tool in client.tools()]
    assert names == ["list_context", "ignore_context", "unignore_context", "search_context", "read_context"]

    chat.call_tool("ignore_context", {"turn_ids": ids[:1]})
    assert [turn["ignored"] for turn in json.loads(chat.call_tool("list_context"))["items"]] == [1, 0, 0]
    for arguments in ('{"turn_ids": ["3"]}', "{oops", {"turn_ids": [uuid4()]}):
        assert json.loads(chat.call_tool("ignore_context", arguments))["error"]
    with pytest.raises(ToolNotFound):
        chat.call_tool("other")
