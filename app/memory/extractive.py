"""Summaries without a model: the sentences that add the most for their length, in their order."""

import heapq
from collections.abc import Sequence
from itertools import groupby

from app.memory.lines import Line

_LABEL_TOKENS = 3
_LENGTH_OFFSET = 8  # keeps fragments from outscoring whole statements
_RECENCY_LIFT = 0.25


def select(lines: Sequence[Line], tokens: int) -> list[Line]:
    """Greedy coverage: a word counts only the first time, so repeats and small talk drop out."""
    covered: set[int] = set()

    def worth(index: int) -> float:
        line = lines[index]
        gain = sum(
            weight for term, weight in zip(line.terms, line.weights, strict=True) if term not in covered
        )
        recency = 1 + _RECENCY_LIFT * index / len(lines)
        return gain * line.emphasis * recency / (line.tokens + _LENGTH_OFFSET)

    # A line's worth only falls, so it is worked out again only when it comes to the top.
    heap = [(-worth(index), index) for index in range(len(lines))]
    heapq.heapify(heap)
    chosen: list[int] = []
    while heap and tokens > _LABEL_TOKENS:
        _, index = heapq.heappop(heap)
        cost = lines[index].tokens + _LABEL_TOKENS
        if cost > tokens or (not (now := worth(index)) and chosen):
            continue
        if heap and now < -heap[0][0]:
            heapq.heappush(heap, (-now, index))
            continue
        chosen.append(index)
        covered.update(lines[index].terms)
        tokens -= cost
    return [lines[index] for index in sorted(chosen)]


def render(lines: Sequence[Line]) -> str:
    """One line of text for what each speaker said in each turn."""
    return "\n".join(
        (f"{speaker}: " if speaker else "") + " ".join(line.text for line in said)
        for (_, speaker), said in groupby(lines, lambda line: (line.depth, line.speaker))
    )
