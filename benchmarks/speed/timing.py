"""Times several things side by side, so that the machine's moods hit all of them alike."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_WARM_UP = 10
_BLOCK = 25


class Latency(NamedTuple):
    """In milliseconds."""

    median: float
    p99: float

    def __str__(self) -> str:
        return f"{self.median:.2f} ms (p99 {self.p99:.1f})"


async def side_by_side(
    contenders: Mapping[str, Callable[[T], Awaitable[float | None]]], items: Sequence[T]
) -> dict[str, Latency]:
    """Each takes every item, in alternating blocks. One that returns seconds has timed itself."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for start in range(0, len(items), _BLOCK):
        for name, run in contenders.items():
            for item in items[start : start + _BLOCK]:
                started = perf_counter()
                seconds = await run(item)
                samples[name].append(1000 * (perf_counter() - started if seconds is None else seconds))
    return {
        name: Latency(*map(float, np.percentile(times[_WARM_UP:], [50, 99])))
        for name, times in samples.items()
    }
