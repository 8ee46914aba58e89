"""Recall across a user's sessions: the evidence that it finds, and its cost as the sessions add up."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import numpy as np

from app.services import Services
from app.storage.repositories.jobs import JobKind
from app.transfer.importing import stage_file, store_staged
from app.transfer.schemas import FORMAT
from app.transfer.staging import Staging
from benchmarks.data import read_rows, split_run
from benchmarks.speed.timing import side_by_side
from tests.support.chats import Chat
from tests.support.prompts import text_in

Exchange = tuple[Any, Any]

_BUDGET = 4000
_SESSIONS_OF_A_CHAT = 20
_SESSIONS, _TURNS_OF_A_SESSION = 1000, 50
_TURNS_OF_THE_BASELINE = 100
_QUESTIONS = 150
_COPY_MARK = " #"


async def evidence(services: Services, data: Path) -> None:
    found: dict[str, list[float]] = {"one session": [], f"{_SESSIONS_OF_A_CHAT} sessions": []}
    for row in read_rows(data, "long_chats.jsonl"):
        turns, user_id = split_run(row["messages"]), uuid4().hex
        single = await _session_of(services, turns, None)
        for part in np.array_split(np.arange(len(turns)), _SESSIONS_OF_A_CHAT):
            await _session_of(services, turns[part[0] : part[-1] + 1], user_id)
        asked = (single, await _new_session(services))
        for question in (question for question in row["questions"] if question["evidence"]):
            for shares, chat in zip(found.values(), asked, strict=True):
                context = await chat.context(input=question["question"], max_tokens=_BUDGET, user_id=user_id)
                text = text_in(context)
                shares.append(mean(row["messages"][n]["content"] in text for n in question["evidence"]))
    for name, shares in found.items():
        print(f"Evidence recall from {name}: {mean(shares):.1%} of {len(shares):,}", flush=True)


async def cost(services: Services, data: Path) -> None:
    """The chats are repeated with a number after each message. A copy takes its original's vector."""
    rows = read_rows(data, "long_chats.jsonl")
    turns = [(_text(input), _text(output)) for row in rows for input, output in split_run(row["messages"])]
    copies = ((f"{a}{_COPY_MARK}{n}", f"{b}{_COPY_MARK}{n}") for n, (a, b) in enumerate(cycle(turns)))
    user_id, embed = uuid4().hex, services.embeddings.embed
    vectors: dict[str, Any] = {}

    async def embed_originals(texts: Sequence[str]) -> Any:
        originals = [text.partition(_COPY_MARK)[0] for text in texts]
        if new := [text for text in originals if text not in vectors]:
            made = await embed(new)
            assert made is not None
            vectors.update(zip(new, made, strict=True))
        return np.array([vectors[text] for text in originals])

    with patch.object(services.embeddings, "embed", embed_originals):
        for _ in range(_SESSIONS):
            await _session_of(services, list(islice(copies, _TURNS_OF_A_SESSION)), user_id, JobKind.INDEX)
    small, large = (
        await _session_of(services, turns[:_TURNS_OF_THE_BASELINE], None),
        await _new_session(services),
    )

    async def ask(chat: Chat, question: str) -> None:
        # Each gets a question of its own, so that neither finds the other's vector in the cache.
        context = await chat.context(
            input=f"{question} {chat is large:d}", max_tokens=_BUDGET, user_id=user_id
        )
        assert context.report.recalled_turn_ids

    started = perf_counter()
    await ask(large, "What do you know of me?")
    print(f"A process's first request for that user: {perf_counter() - started:.1f} s")
    questions = [question["question"] for question in rows[0]["questions"]][:_QUESTIONS]
    times = await side_by_side({"small": partial(ask, small), "large": partial(ask, large)}, questions)
    print(
        f"Recall from {_SESSIONS:,} sessions of {_TURNS_OF_A_SESSION} turns against one of "
        f"{_TURNS_OF_THE_BASELINE}: {times['large'].median / times['small'].median:.1f}×, "
        f"{times['large']} against {times['small']}"
    )


def _text(messages: Sequence[Any]) -> str:
    return " ".join(message["content"] for message in messages)


async def _new_session(services: Services) -> Chat:
    chat = Chat(services)
    await chat.set_policy(recall_scope="user")
    return chat


async def _session_of(
    services: Services, turns: Sequence[Exchange], user_id: str | None, *jobs: JobKind
) -> Chat:
    """Imported, which is much faster than recording turn by turn."""
    ids = [None, *(str(uuid4()) for _ in turns)]
    lines: list[dict[str, Any]] = [
        {"format": FORMAT, "version": 2, "turn_count": len(turns), "head_id": ids[-1]}
    ]
    for number, (input, output) in enumerate(turns, 1):
        place = {"id": ids[number], "parent_id": ids[number - 1], "turn_number": number}
        now = datetime.now(UTC).isoformat()
        lines.append(place | {"user_id": user_id, "input": input, "output": output, "created_at": now})
    staging = Staging(BytesIO(), services.settings, await services.database.digests())
    stage_file(BytesIO("\n".join(map(json.dumps, lines)).encode()), staging, services.settings.max_body_bytes)
    chat = Chat(services)
    await chat.change(store_staged, staging=staging)
    await chat.work(*jobs)
    return chat
