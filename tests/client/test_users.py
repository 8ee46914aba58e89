import json
from uuid import uuid4

import pytest

from antiecho_client import SessionNotFound, UserNotFound


def test_a_user_is_recalled_listed_exported_and_erased(client, chat):
    ann, later = f"../ann/{uuid4().hex}", client.session(f"{chat.id}-later")
    with chat.turn("My parrot is called Biscuit.", user_id=ann) as turn:
        turn.complete("A fine name.")
    later.set_policy(recall_scope="user")
    assert "Biscuit" in str(later.context("What is my parrot called?", user_id=ann)["messages"])
    assert "Biscuit" in later.call_tool("read_context", {"turn_id": turn.id}, user_id=ann)
    assert [each["user_ids"] for each in client.sessions(user_id=ann)["items"]] == [[ann]]
    for scope in ({"user_id": ann}, {"session_id": chat.id}):
        assert [found["turn_id"] for found in client.search("parrot", limit=1, **scope)] == [turn.id]
    assert json.loads(client.export_user(ann))["id"] == turn.id

    assert client.erase_user(ann)["purged_sessions"] == 1
    assert "Biscuit" not in str(later.context("What is my parrot called?", user_id=ann)["messages"])
    with pytest.raises(UserNotFound):
        client.export_user(ann)


async def test_a_session_is_purged(async_client):
    chat = async_client.session(uuid4().hex)
    await chat.record("Hello", "Hi.")
    await chat.erase(purge=True)
    with pytest.raises(SessionNotFound):
        await chat.info()
