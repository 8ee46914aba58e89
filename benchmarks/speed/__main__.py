"""Measures Antiecho's speed beside a bare insert, two proxies and two stores, in one run. Linux only."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import aiohttp
import asyncpg

from benchmarks import data
from benchmarks.speed import growth, indexing, proxies, writes
from benchmarks.speed.corpus import Corpus
from benchmarks.speed.plot import save_plot
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig, started
from tests.support.servers import Api, Servers

_PARTS: dict[str, Callable[[Rig, Results], Awaitable[None]]] = {
    "latency": writes.record_latency,
    "throughput": writes.throughput,
    "worker": indexing.worker_rate,
    "growth": growth.growth,
    "gateway": proxies.chats,
    "calls": proxies.calls_a_second,
    # No worker runs from here on, since it would first have to index all that these store.
    "agent": proxies.agent_runs,
    "streams": proxies.many_streams,
    "large": proxies.large_results,
    "huge-indexed": partial(growth.huge_session, is_indexed=True),
    "huge": partial(growth.huge_session, is_indexed=False),  # last, since it leaves its jobs undone
}
_USUAL_PARTS = [name for name in _PARTS if name != "huge-indexed"]


async def measure(
    servers: Servers, database_url: str, floor: Api, corpus: Corpus, parts: list[str]
) -> Results:
    results = Results()
    sql = await asyncpg.connect(database_url)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        raise_for_status=True,
        timeout=aiohttp.ClientTimeout(600),
    ) as http:
        rig = Rig(servers, http, corpus, database_url, sql, floor)
        for name, run in _PARTS.items():
            if name in parts:
                await run(rig, results)
    await sql.close()
    return results


def main() -> None:
    parser = data.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(_PARTS), default=_USUAL_PARTS)
    parser.add_argument("--out", type=Path, default=Path("build"), help="folder for speed.md and speed.png")
    options = parser.parse_args()
    corpus = Corpus.read(options.data)
    with Servers() as servers, started(servers) as (database_url, floor):
        results = asyncio.run(measure(servers, database_url, floor, corpus, options.only))
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "speed.md").write_text(results.markdown(), encoding="utf-8")
    if results.curves:
        save_plot(results, options.out / "speed.png")
    print(f"The results are in {options.out}.")


if __name__ == "__main__":
    main()
