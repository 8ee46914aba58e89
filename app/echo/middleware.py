"""Reads what the detectors need from a branch, and runs them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from app.echo.detector import NEAR_WINDOW_REPLIES, EchoCheck, turns_needed
from app.echo.exchange import Exchange
from app.echo.verdict import Verdict
from app.embeddings.service import EmbeddingService
from app.history.bodies import Body
from app.history.branch import Branch, Place, Turn, place_columns, visible_turns_sql
from app.history.reader import History
from app.offload import run_sized

_OLDER_TWINS = 5
_REPLY_SEARCH_DEPTH = 500  # how far back the latest replies are looked for, among tool steps

_LATEST = visible_turns_sql(place_columns("t"), "true", "ORDER BY depth DESC LIMIT $5")
_LATEST_REPLIES = visible_turns_sql(
    place_columns("t"),
    f"t.reply_hash IS NOT NULL AND t.depth > $2 - {_REPLY_SEARCH_DEPTH}",
    f"ORDER BY depth DESC LIMIT {NEAR_WINDOW_REPLIES}",
)
_TWINS = visible_turns_sql(
    place_columns("t"), "t.reply_hash = $6", f"ORDER BY depth DESC LIMIT {_OLDER_TWINS}"
)
_WINDOW = f"""
    SELECT * FROM (({_LATEST}) UNION ({_LATEST_REPLIES}) UNION ({_TWINS})) found
    WHERE created_at > $7 ORDER BY depth
"""


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    reply_hash: bytes | None


class ResponseDeduplicationMiddleware:
    def __init__(self, history: History, embeddings: EmbeddingService) -> None:
        self._history = history
        self._embeddings = embeddings

    async def judge(self, branch: Branch, body: Body, at: datetime) -> Judgement:
        """The verdict on a turn that would follow the branch's tip at the time `at`."""
        candidate = _exchange_of(body)
        reply_hash = await run_sized(body.size, lambda: candidate.reply_hash)
        turns = await self.window(branch, at, reply_hash)
        earlier = [_earlier_exchange(turn) for turn in turns]
        size = body.size + max((turn.body.size for turn in turns), default=0)
        check = await run_sized(size, partial(EchoCheck, earlier, candidate, branch.policy))
        vectors = None
        if check.texts_to_embed:
            rows = await self._embeddings.embed_cached(check.texts_to_embed)
            vectors = None if rows is None else dict(zip(check.texts_to_embed, rows, strict=True))
        return Judgement(await run_sized(size, partial(check.verdict, vectors)), reply_hash)

    async def window(self, branch: Branch, at: datetime, reply_hash: bytes | None = None) -> list[Turn]:
        """The visible turns that a reply may repeat, oldest first."""
        if branch.tip is None or not branch.policy.echo_window_seconds:
            return []
        since = at - timedelta(seconds=branch.policy.echo_window_seconds)
        rows = await self._history.database.fetch(
            _WINDOW, *branch.sql_arguments, turns_needed(branch.policy), reply_hash, since
        )
        return await self._history.turns([Place(*row) for row in rows])


def _exchange_of(body: Body) -> Exchange:
    return body.memo(Exchange, lambda: Exchange("", 0, body.input, body.output))


def _earlier_exchange(turn: Turn) -> Exchange:
    """A candidate has no id yet. It gets one here, the first time that it is an earlier turn."""
    exchange = _exchange_of(turn.body)
    if not exchange.id:
        exchange.id, exchange.number = str(turn.place.id), turn.place.turn_number
    return exchange
