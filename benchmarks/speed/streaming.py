"""How much later a fresh reply's first token comes through the gateway."""

import json
from functools import partial
from time import perf_counter

from app.messages.model import Message, reply_text
from benchmarks.speed.corpus import messages_of
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig
from benchmarks.speed.timing import side_by_side

_TURNS = 300
_TURNS_PER_CONVERSATION = 50


async def first_token(rig: Rig, results: Results) -> None:
    """The scripted model sends its words with no pause, so the hold-back itself costs no time."""
    turns = rig.corpus.chat[:_TURNS]
    reply = ""
    rig.upstream.model(lambda _: reply, name="gpt-4o")

    async def seconds_to_text(base_url: str, number: int) -> float:
        nonlocal reply
        conversation = number // _TURNS_PER_CONVERSATION
        reply = reply_text(map(Message, turns[number][1]))
        messages = messages_of(turns[conversation * _TURNS_PER_CONVERSATION : number]) + turns[number][0]
        body = {"model": "gpt-4o", "messages": messages, "stream": True}
        headers = {"X-Session-Id": f"stream-{conversation}"}
        started, seconds = perf_counter(), 0.0
        async with rig.http.post(f"{base_url}/chat/completions", json=body, headers=headers) as response:
            async for line in response.content:
                if not seconds and _has_text(line):
                    seconds = perf_counter() - started
        return seconds

    floor = rig.session(rig.floor)
    async with rig.api() as api:
        found = await side_by_side(
            {
                "floor": lambda number: floor.record(turns[number]),
                "direct": partial(seconds_to_text, rig.upstream.url),
                "gateway": partial(seconds_to_text, f"{api.url}/v1"),
            },
            range(len(turns)),
        )
    added = found["gateway"].median - found["direct"].median
    results.ratio(
        "Time that the gateway adds before a fresh reply's first token",
        f"{added / found['floor'].median:.1f}× the floor",
        f"{found['gateway']} against {found['direct']} direct; floor {found['floor'].median:.2f} ms",
    )


def _has_text(line: bytes) -> bool:
    if not line.startswith(b"data: {"):
        return False
    return any(choice["delta"].get("content") for choice in json.loads(line[6:])["choices"])
