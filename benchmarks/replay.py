"""Replays the support runs through a running server as an agent would, with every write sent twice."""

import asyncio
from collections import Counter
from time import perf_counter
from typing import Any

from app.policy import DEFAULT_MAX_TOKENS
from app.storage.migrate import migrate
from benchmarks import data
from tests.support.servers import Servers
from tests.support.sessions import SessionClient, http_client, ok


async def replay_run(session: SessionClient, run: dict[str, Any], found: Counter[str]) -> None:
    system = [message for message in run["messages"] if message["role"] == "system"]
    turns = data.split_run(run["messages"])
    for number, (question, answer) in enumerate(turns):
        for _ in range(2):
            turn = await session.open(question, str(number), lease_id="agent", context={"system": system})
        for _ in range(2):
            ok(await session.complete(turn, answer))
        context = turn["context"]
        found["turns sent, each twice"] += 1
        found["contexts over budget"] += context["tokens"] > DEFAULT_MAX_TOKENS
        found["contexts compacted"] += context["report"]["tokens_before"] > DEFAULT_MAX_TOKENS
    state = await session.caught_up()
    sent = [message for question, answer in turns for message in question + answer]
    stored = await session.messages()
    found["turns stored"] += state["turn_count"]
    found["parked jobs"] += state["parked_jobs"]
    found["runs that read back as sent"] += stored == sent
    found["runs with a summary"] += state["summary"] is not None


async def replay(url: str, runs: list[dict[str, Any]]) -> Counter[str]:
    found = Counter(runs=len(runs))
    waiting = iter(runs)

    async def agent() -> None:
        for run in waiting:
            await replay_run(SessionClient(http), run, found)

    async with http_client(url) as http:
        await asyncio.gather(*(agent() for _ in range(4)))
    return found


def main() -> None:
    runs = data.read_rows(data.parser(__doc__).parse_args().data, "support_runs.jsonl")
    with Servers() as servers:
        database_url = servers.create_database()
        migrate(database_url)
        env = servers.env(database_url)
        servers.worker(env)
        servers.beat(env)
        url = servers.api(env).url
        started = perf_counter()
        found = asyncio.run(replay(url, runs))
    for name, count in found.items():
        print(f"{name}: {count:,}")
    print(f"seconds: {perf_counter() - started:.0f}")


if __name__ == "__main__":
    main()
