"""Times how long service takes to come back once a fault has ended."""

import asyncio
from time import monotonic
from uuid import uuid4

RECOVERY_SECONDS = 15
_GIVE_UP_SECONDS = 120


async def check_recovery(ledger, client, fault, limit):
    """Service is back when the waiting requests have their answers, and new work is done again."""
    ended = monotonic()
    parts = {"a request that the fault caught": asyncio.gather(*map(asyncio.shield, client.waiting))}
    for number, url in enumerate(client.urls, 1):
        path = f"/api/sessions/probe-{uuid4().hex}"
        recorded = parts[f"API {number}"] = asyncio.create_task(_record(client, url, path))
        parts[f"the jobs of API {number}"] = asyncio.create_task(_see_jobs_done(client, recorded, path))
    _, late = await asyncio.wait(parts.values(), timeout=limit)
    names = [name for name, part in parts.items() if part in late]
    await asyncio.wait(parts.values(), timeout=_GIVE_UP_SECONDS)
    for part in late:
        part.cancel()
    await asyncio.gather(*parts.values(), return_exceptions=True)
    seconds = monotonic() - ended
    ledger.recoveries.append((fault.__name__, seconds))
    names += [name for name, part in parts.items() if part not in late and part.exception()]
    if names:
        ledger.report("slow_recovery", f"{seconds:.0f} s after {fault.__name__}, for {', '.join(names)}")


async def _record(client, url, path):
    body = {"model": "chaos", "messages": [{"role": "user", "content": "Are you there?"}]}

    async def call():
        answer = await client.request("POST", f"{path}/v1/chat/completions", url, json=body)
        return answer if answer and answer.status == 200 else None

    await client.retried(call, f"The probe of {url}")


async def _see_jobs_done(client, recorded, path):
    await recorded
    while (await client.send("GET", path, (200,))).json()["pending_jobs"]:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
