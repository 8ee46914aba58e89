"""What recording a turn costs, beside the floor."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from statistics import fmean
from time import perf_counter

import psutil

from benchmarks.speed.corpus import Exchange
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig
from benchmarks.speed.timing import side_by_side
from tests.support.servers import Api

_CLIENTS = 16
_PROCESSES = 5  # one after another: a single run takes seconds, and is at the mercy of the machine
_ROUNDS = 4
_TURNS = 1600


async def record_latency(rig: Rig, results: Results) -> None:
    for has_workers in (False, True):
        async with rig.api() as api, AsyncExitStack() as stack:
            if has_workers:
                await stack.enter_async_context(rig.workers(api))
            contenders = {"floor": rig.session(rig.floor).record, "record": rig.session(api).record}
            found = await side_by_side(contenders, rig.corpus.mixed(600))
        results.ratio(
            f"Record a turn with the full echo check, workers {_state(has_workers)}",
            f"{found['record'].median / found['floor'].median:.1f}× the floor",
            f"{found['record']} against {found['floor']}",
        )


async def throughput(rig: Rig, results: Results) -> None:
    turns, memory = rig.corpus.mixed(_TURNS), 0
    for has_workers in (False, True):
        runs = []
        for _ in range(1 if has_workers else _PROCESSES):
            async with rig.api() as api, AsyncExitStack() as stack:
                if has_workers:
                    await stack.enter_async_context(rig.workers(api))
                runs.append(await _seconds_for(rig, [rig.floor, api], turns))
                memory = max(memory, psutil.Process(api.pid).memory_info().rss)
        floor_seconds, seconds = map(fmean, zip(*runs, strict=True))
        each = ", ".join(f"{floor / ours:.0%}" for floor, ours in runs)
        results.ratio(
            f"Turns per second, {_CLIENTS} clients, one API process, workers {_state(has_workers)}",
            f"{floor_seconds / seconds:.0%} of the floor",
            f"{len(turns) / seconds:,.0f} against {len(turns) / floor_seconds:,.0f}; each run: {each}",
        )
    results.ratio(
        "Memory of one API process under load", f"{memory / 1e6:.0f} MB", "resident, the most after any run"
    )


async def _seconds_for(rig: Rig, targets: Sequence[Api], turns: Sequence[Exchange]) -> list[float]:
    """Each client has a session and a stretch of conversation of its own. The targets take rounds in turn."""
    share = len(turns) // _CLIENTS
    step = share // _ROUNDS
    sessions = [[rig.session(target) for _ in range(_CLIENTS)] for target in targets]

    async def talk(target: int, client: int, start: int) -> None:
        for turn in turns[client * share + start :][:step]:
            await sessions[target][client].record(turn)

    for target in targets:  # opens the connections
        await asyncio.gather(
            *(rig.session(target).record(turn) for turn in rig.corpus.filler[: 4 * _CLIENTS])
        )
    seconds = [0.0] * len(targets)
    for start in range(0, share, step):
        for index in range(len(targets)):
            started = perf_counter()
            await asyncio.gather(*(talk(index, client, start) for client in range(_CLIENTS)))
            seconds[index] += perf_counter() - started
    return seconds


def _state(has_workers: bool) -> str:
    return "running" if has_workers else "paused"
