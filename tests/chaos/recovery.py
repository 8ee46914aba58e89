"""Times how long service takes to come back once a fault has ended."""

import asyncio
from time import monotonic
from uuid import uuid4

from tests.chaos.client import WrongAnswer

RECOVERY_SECONDS = 15
_GIVE_UP_SECONDS = 120


async def check_recovery(ledger, client, fault, limit):
    """Service is back when the waiting requests have their answers, and every API process works again."""
    ended = monotonic()
    parts = {"a request that the fault caught": asyncio.gather(*map(asyncio.shield, client.waiting))}
    for number, url in enumerate(client.urls, 1):
        parts[f"API {number} or the workers"] = asyncio.create_task(_probe(ledger, client, url))
    _, late = await asyncio.wait(parts.values(), timeout=limit)
    names = [name for name, part in parts.items() if part in late]
    await asyncio.wait(parts.values(), timeout=_GIVE_UP_SECONDS)
    for part in late:
        part.cancel()
    seconds = monotonic() - ended
    ledger.recoveries.append((fault.__name__, seconds))
    if names:
        ledger.report("slow_recovery", f"{seconds:.0f} s after {fault.__name__}, for {' and '.join(names)}")


async def _probe(ledger, client, url):
    """This process records a gateway call, and a worker does the jobs that come of it."""
    path = f"/api/sessions/probe-{uuid4().hex}"
    body = {"model": "chaos", "messages": [{"role": "user", "content": "Are you there?"}]}

    async def call():
        answer = await client.request("POST", f"{path}/v1/chat/completions", url, json=body)
        return answer if answer and answer.status == 200 else None

    try:
        await client.retried(call, f"The probe of {url}")
        while (await client.send("GET", path, (200,), url=url)).json()["pending_jobs"]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    except WrongAnswer as wrong:
        ledger.report("wrong_answer", str(wrong))
