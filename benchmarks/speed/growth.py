"""What a turn costs as its conversation grows, beside the peers."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import count
from time import perf_counter

import psutil

from benchmarks.speed.client import Session
from benchmarks.speed.corpus import Exchange
from benchmarks.speed.peers import agents_sdk_session, langgraph_thread
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig
from benchmarks.speed.timing import Latency, side_by_side
from tests.support.servers import Api

Operation = Callable[[Session, Exchange], Awaitable[float | None]]

SIZES = (100, 1_000, 10_000)

_HUGE = 100_000
_SAMPLES = 150
_PEER_SAMPLES = 30
_SAMPLES_PER_SHORT_SESSION = 25  # or the measuring itself would make it a long one
_OPEN_AND_COMPLETE = "Open with context and recall, then complete"
_OPERATIONS: dict[str, Operation] = {
    "Record": Session.record,
    "Context without recall": Session.context_without_recall,
    "Context with recall": Session.context_with_recall,
    _OPEN_AND_COMPLETE: Session.open_and_complete,
}


async def growth(rig: Rig, results: Results) -> None:
    long_sessions: dict[int, str] = {}
    for index, (name, operation) in enumerate(_OPERATIONS.items()):
        async with AsyncExitStack() as stack:
            apis = {size: await stack.enter_async_context(rig.api()) for size in SIZES}
            async with rig.workers(apis[SIZES[0]]):
                sessions = {
                    size: await _sessions_of(rig, api, size, long_sessions) for size, api in apis.items()
                }
                await rig.caught_up()
            found = await side_by_side(
                {str(size): _rotating(operation, sessions[size]) for size in SIZES},
                rig.corpus.chat[index * _SAMPLES :][:_SAMPLES],
            )
        curve = {size: found[str(size)] for size in SIZES}
        results.curve(f"Antiecho: {name.lower()}", curve)
        if name != _OPEN_AND_COMPLETE:
            results.ratio(
                f"{name}, 10,000 turns against 100",
                f"{curve[10_000].median / curve[100].median:.2f}×",
                f"{curve[10_000].median:.2f} ms against {curve[100].median:.2f} ms",
            )
    await _peers(rig, results, curve)


async def huge_session(rig: Rig, results: Results, *, is_indexed: bool) -> None:
    """Indexing it takes a core about 40 minutes. Without that, the API does what recall needs by itself."""
    label = f"{_HUGE:,} turns, {'all' if is_indexed else 'none'} indexed"
    async with rig.api() as api:
        session = rig.session(api)
        started = perf_counter()
        await session.fill(rig.corpus.history(_HUGE))
        results.note(f"{label}: import", f"{perf_counter() - started:.0f} s")
        if is_indexed:
            started = perf_counter()
            async with rig.workers(api):
                results.note(f"{label}: indexing", f"{(perf_counter() - started) / 60:.0f} min")
        for index, (name, operation) in enumerate(_OPERATIONS.items()):
            turns = rig.corpus.chat[index * _SAMPLES :][:_SAMPLES]
            found = await side_by_side({name: partial(operation, session)}, turns)
            results.note(f"{label}: {name.lower()}", str(found[name]))
        memory = psutil.Process(api.pid).memory_info().rss
    results.note(f"{label}: memory of that API process", f"{memory / 1e6:.0f} MB")


async def _peers(rig: Rig, results: Results, ours: dict[int, Latency]) -> None:
    url = rig.servers.create_database()
    found: dict[int, dict[str, Latency]] = {}
    for size in SIZES:
        history = rig.corpus.history(size)
        async with langgraph_thread(url, history) as graph, agents_sdk_session(url, history) as sdk:
            found[size] = await side_by_side({"graph": graph, "sdk": sdk}, rig.corpus.chat[:_PEER_SAMPLES])
    results.curve("LangGraph: load, trim, save", {size: found[size]["graph"] for size in SIZES})
    results.curve("OpenAI Agents SDK: read the tail, write", {size: found[size]["sdk"] for size in SIZES})
    for size in SIZES[1:]:
        theirs = found[size]["graph"].median
        results.ratio(
            f"{_OPEN_AND_COMPLETE}, against LangGraph at {size:,} turns",
            f"{theirs / ours[size].median:.1f}× faster",
            f"{ours[size].median:.1f} ms against {theirs:,.0f} ms",
        )


async def _sessions_of(rig: Rig, api: Api, size: int, long_sessions: dict[int, str]) -> list[Session]:
    """Long sessions are filled once, and kept for all operations."""
    if size in long_sessions:
        return [rig.session(api, long_sessions[size])]
    is_short = size == SIZES[0]
    sessions = [rig.session(api) for _ in range(_SAMPLES // _SAMPLES_PER_SHORT_SESSION if is_short else 1)]
    for session in sessions:
        await session.fill(rig.corpus.history(size))
    if not is_short:
        long_sessions[size] = sessions[0].id
    return sessions


def _rotating(operation: Operation, sessions: list[Session]) -> Callable[[Exchange], Awaitable[float | None]]:
    calls = count()
    return lambda turn: operation(sessions[next(calls) * len(sessions) // _SAMPLES], turn)
