"""Reads turns, and keeps their bodies in memory."""

from collections.abc import Iterable, Sequence
from functools import partial
from uuid import UUID

import asyncpg
from cachetools import LRUCache

from app.history.archive_blocks import unpack_block
from app.history.bodies import Body
from app.history.branch import Branch, Place, Turn, place_columns, visible_turns_sql
from app.history.errors import TurnErased
from app.history.rows import TurnRow
from app.history.sessions import Session, SessionRef, WhichThread, load_session
from app.history.tails import Tails
from app.lru import Lru
from app.offload import run_sized
from app.policy import Policy
from app.storage.database import Database, Executor

DEEPEST = 2**31 - 1

_CACHE_BYTES = 96 * 1024 * 1024
_IN_RANGE = "t.depth > $5 AND t.depth <= $6"
_OLDEST_FIRST = visible_turns_sql(place_columns("t"), _IN_RANGE, "ORDER BY depth LIMIT $7")
_NEWEST_FIRST = visible_turns_sql(place_columns("t"), _IN_RANGE, "ORDER BY depth DESC LIMIT $7")
# One statement, so that a turn and its block are seen at the same moment.
_BODIES = """
    WITH wanted AS (SELECT id, revision, body, archive_id FROM conversation_turns WHERE id = ANY($1))
    SELECT id, revision, body FROM wanted
    UNION ALL
    SELECT NULL, NULL, data FROM archive_blocks WHERE id = ANY(ARRAY(SELECT archive_id FROM wanted))
"""


class History:
    """Postgres always says which turns are visible. The caches only spare reading them again.

    Inside a transaction, pass its connection as `via`.
    """

    def __init__(self, database: Database, defaults: Policy) -> None:
        self.database = database
        self.defaults = defaults
        self.tails = Tails()
        self._policies: LRUCache[int, Policy] = LRUCache(10_000)  # by a hash, as an id may be personal data
        self._bodies: Lru[tuple[UUID, int], Body] = Lru(_CACHE_BYTES, _memory_for)

    async def session(
        self,
        ref: SessionRef,
        key_digest: bytes | None = None,
        *,
        thread: WhichThread = None,
        via: Executor | None = None,
    ) -> Session:
        session = await load_session(via or self.database, ref, self.defaults, key_digest, thread)
        if session.policy is self.defaults:
            self._policies.pop(hash(ref), None)
        else:
            self._policies[hash(ref)] = session.policy
        return session

    def last_policy(self, ref: SessionRef | None) -> Policy:
        """As this process last saw it, for when the database can't be asked."""
        return self._policies.get(hash(ref), self.defaults)

    async def places(
        self,
        branch: Branch,
        *,
        limit: int,
        newest_first: bool = False,
        after_depth: int = 0,
        through_depth: int = DEEPEST,
        via: Executor | None = None,
    ) -> list[Place]:
        """The branch's visible turns in a range of depths."""
        if branch.tip is None:
            return []
        uses_tails = newest_first and via is None  # a transaction's version may yet roll back
        if uses_tails and (known := self.tails.newest(branch, limit, after_depth, through_depth)) is not None:
            return known
        query = _NEWEST_FIRST if newest_first else _OLDEST_FIRST
        executor = via or self.database
        rows = await executor.fetch(query, *branch.sql_arguments, after_depth, through_depth, limit)
        places = [Place(*row) for row in rows]
        if uses_tails and limit:
            reached = places[-1].depth - 1 if len(places) == limit else after_depth
            self.tails.note(branch, places, reached, through_depth)
        return places

    async def turns(self, places: Sequence[Place], *, via: Executor | None = None) -> list[Turn]:
        """Adds the bodies. A turn that was erased meanwhile is left out."""
        cached = self._bodies.get
        turns = [Turn(place, body) for place in places if (body := cached((place.id, place.revision)))]
        if len(turns) == len(places):
            return turns
        bodies = await self.bodies(places, via=via)
        return [Turn(place, bodies[place.id]) for place in places if place.id in bodies]

    async def body(self, turn: Place | TurnRow, *, via: Executor | None = None) -> Body:
        bodies = await self.bodies([turn], via=via)
        if not bodies:
            raise TurnErased
        return bodies[turn.id]

    async def bodies(
        self, turns: Iterable[Place | TurnRow], *, via: Executor | None = None
    ) -> dict[UUID, Body]:
        found: dict[UUID, Body] = {}
        missing: list[UUID] = []
        for turn in turns:
            if (body := self._bodies.get((turn.id, turn.revision))) is None:
                missing.append(turn.id)
            else:
                found[turn.id] = body
        if missing:
            rows = await (via or self.database).fetch(_BODIES, missing)
            size = sum(len(row["body"] or b"") for row in rows)
            for turn_id, revision, body in await run_sized(size, partial(_decode, rows)):
                found[turn_id] = body
                self.remember(turn_id, revision, body)
        return found

    def remember(self, turn_id: UUID, revision: int, body: Body) -> None:
        """Only for a body that is committed: a revision that rolls back is given out again."""
        self._bodies.put((turn_id, revision), body)


def _memory_for(body: Body) -> int:
    """Roughly, with the parsed objects and what the detectors and the compactor derive."""
    return 8192 + 2 * body.size + 10 * min(body.size, 4096)


def _decode(rows: Sequence[asyncpg.Record]) -> list[tuple[UUID, int, Body]]:
    archived: dict[UUID, bytes] = {}
    for row in rows:
        if row["id"] is None:
            archived |= unpack_block(row["body"])
    return [
        (row["id"], row["revision"], Body.decode(row["body"] or archived[row["id"]]))
        for row in rows
        if row["id"] is not None
    ]
