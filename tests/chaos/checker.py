"""Compares what the clients were told with what the service holds once it is quiet."""

import asyncio
from collections import Counter
from itertools import pairwise
from time import monotonic

import asyncpg

from tests.chaos.ledger import MARKER

_CATCH_UP_SECONDS = 300
_HAS_WORK = """
    SELECT EXISTS (SELECT FROM jobs WHERE parked_at IS NULL) OR EXISTS (SELECT FROM forgets WHERE NOT erased)
"""


async def check(ledger, client, database_url):
    sql = await asyncpg.connect(database_url)
    try:
        await _check_jobs_end(ledger, sql)
        indexed = {str(row[0]) for row in await sql.fetch("SELECT turn_id FROM indexed_turns")}
        in_storage = await _markers_in_storage(sql)
    finally:
        await sql.close()
    for session in ledger.sessions:
        stored = await _listed(client, session, "turns", branch="all")
        _check_turns(ledger, session, stored, in_storage)
        _check_numbers(ledger, session, stored)
        threads = await _listed(client, session, "threads")
        _check_threads(ledger, session, threads, stored)
        for thread in threads:
            own = [turn for turn in stored if turn["thread_id"] == thread["id"]]
            _check_chain(ledger, session, await _listed(client, session, "turns", thread=thread["id"]), own)
        for turn in stored:
            if turn["id"] not in indexed:
                ledger.report("job_not_done", f"{_marker_of(turn)} was never indexed")


async def _check_jobs_end(ledger, sql):
    deadline = monotonic() + _CATCH_UP_SECONDS
    while monotonic() < deadline:
        if not await sql.fetchval(_HAS_WORK):
            break
        await asyncio.sleep(0.1)
    for job in await sql.fetch("SELECT kind, target, attempts, last_error FROM jobs"):
        ledger.report("job_not_done", str(dict(job)))


def _check_turns(ledger, session, stored, in_storage):
    copies = Counter(map(_marker_of, stored))
    by_id = {turn["id"]: turn for turn in stored}
    erased = session.erased_markers()
    for turn in session.turns:
        found = by_id.get(turn.id)
        if copies[turn.key] > 1:
            ledger.report("stored_twice", f"{turn.key} is stored {copies[turn.key]} times")
        if turn.key in erased and (copies[turn.key] or turn.key in in_storage):
            ledger.report("erased_text_back", f"{turn.key} is still in {in_storage.get(turn.key)}")
        if found is None and not session.may_be_gone(turn):
            ledger.report("turn_lost", f"{turn.key} is missing from {session.id}")
        if found is not None and not _is_intact(turn, found):
            ledger.report("turn_lost", f"{turn.key} is not stored as it was acknowledged")


def _is_intact(turn, found):
    texts = [message["content"] for message in found["input"] + found["output"]]
    return (found["status"], found["turn_number"], texts) == (
        "COMPLETED",
        turn.number,
        [turn.input, turn.output],
    )


def _check_numbers(ledger, session, stored):
    """A number may be unaccounted for only if its turn was erased before its client learnt it."""
    numbers = {turn.id: turn.number for turn in session.turns if turn.id}
    numbers |= {turn["id"]: turn["turn_number"] for turn in stored}
    distinct = set(numbers.values())
    if len(distinct) < len(numbers):
        ledger.report("fork", f"{session.id} gave a turn number out twice")
    if max(distinct, default=0) - len(distinct) > sum(turn.id is None for turn in session.turns):
        ledger.report("gap", f"{session.id} skipped a turn number")


def _check_threads(ledger, session, threads, stored):
    names = {thread["id"]: thread["name"] for thread in threads}
    if len(set(names.values())) < len(names):
        ledger.report("fork", f"{session.id} has one thread twice")
    wanted = {turn.key: turn.thread for turn in session.turns}
    for turn in stored:
        if names.get(turn["thread_id"], "unlisted") != wanted[_marker_of(turn)]:
            ledger.report("fork", f"{_marker_of(turn)} is not in the thread that it was sent to")


def _check_chain(ledger, session, branch, stored):
    """No client branches, so a thread is one line, in an order that agrees with the clients' clock."""
    ids = [turn["id"] for turn in branch]
    if [turn["parent_id"] for turn in branch] != [None, *ids][:-1] or len(ids) != len(stored):
        ledger.report("fork", f"a thread of {session.id} is not one chain")
    sent = {turn.id: turn for turn in session.turns}
    for earlier, later in pairwise(sent[turn_id] for turn_id in ids if turn_id in sent):
        if later.answered < earlier.started:
            ledger.report("fork", f"{later.key} stands after {earlier.key}, which was sent later")


async def _listed(client, session, what, **params):
    path = f"/api/sessions/{session.id}/{what}"
    page = (await client.send("GET", path, (200,), params=params | {"limit": 1000})).json()
    assert page["next"] is None
    return page["items"]


async def _markers_in_storage(sql):
    """Reads every value of every table, so that a table added later is searched too."""
    found = {}
    for (table,) in await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        columns = await sql.fetch(
            "SELECT attname, atttypid = 'bytea'::regtype FROM pg_attribute"
            " WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped",
            table,
        )
        texts = (
            f"encode(\"{name}\", 'escape')" if is_bytes else f'"{name}"::text' for name, is_bytes in columns
        )
        for (text,) in await sql.fetch(f"SELECT concat_ws(' ', {', '.join(texts)}) FROM {table}"):
            found |= dict.fromkeys(MARKER.findall(text), table)
    return found


def _marker_of(stored_turn):
    return MARKER.search(stored_turn["input"][0]["content"]).group()
