"""One run: conversations and faults side by side, and then the check."""

import asyncio
import re
from contextlib import aclosing
from itertools import count, cycle
from random import Random
from typing import NamedTuple

from tests.chaos.checker import check
from tests.chaos.client import RetryingClient
from tests.chaos.gateway import POLICIES, GatewayConversation, Model
from tests.chaos.ledger import MARKER, Ledger
from tests.chaos.recovery import RECOVERY_SECONDS, check_recovery
from tests.chaos.workload import RestConversation

_UNHANDLED = re.compile(r'^.*"event": "(?:request_failed|asyncio: ).*$', re.MULTILINE)


class Kind(NamedTuple):
    """Of a conversation. One with a policy goes through the gateway."""

    erases: bool
    policy: dict | None = None


KINDS = [Kind(erases, each) for policy in POLICIES for erases in (True, False) for each in (None, policy)]


async def run_chaos(
    cluster, seed, turns, faults, *, lanes=6, steps=60, kinds=KINDS, recovery=RECOVERY_SECONDS, on_fault=None
):
    """Goes on until `turns` are acknowledged and every fault has struck. Returns the checked ledger.

    The seed fixes the faults and each conversation's steps. How they interleave is up to the machine.
    """
    ledger = Ledger()
    logged_before = [len(process.log()) for process in cluster.processes]
    model = cluster.provider.default = Model(ledger)
    client = RetryingClient([api.url for api in cluster.apis], cluster.api_key, ledger, Random(seed))
    to_come = list(faults)
    conversations = zip(count(), cycle(kinds))

    def has_enough(count):
        return ledger.acknowledged >= count or len(ledger.violations) > 1000

    async def converse():
        while to_come or not has_enough(turns):
            number, (erases, policy) = next(conversations)
            common = client, ledger, Random(f"{seed}/{number}"), erases
            await (
                RestConversation(*common) if policy is None else GatewayConversation(*common, policy, model)
            ).run(steps)

    async def strike():
        random = Random(seed)
        for number, fault in enumerate(faults, 1):
            # Work goes on between any two faults, however long the one before took.
            due = max(turns * number // (len(faults) + 1), ledger.acknowledged + 10)
            while not has_enough(due):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            await asyncio.to_thread(fault, cluster, random)
            await check_recovery(ledger, client, fault, recovery)
            cluster.network.reap()
            to_come.pop()
            if on_fault:
                on_fault(ledger)

    async with aclosing(client):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(strike())
            for _ in range(lanes):
                tasks.create_task(converse())
        _check_alive(ledger, cluster)
        await check(ledger, client, cluster.database_url)
    _check_logs(ledger, cluster, logged_before)
    return ledger


def _check_alive(ledger, cluster):
    """Nothing restarts a process here, unless a fault killed it. Each must ride out the others' faults."""
    for process in cluster.processes:
        if not process.running:
            ledger.report("process_died", f"{process.name}: {process.log()[-1000:]}")
            process.start()


def _check_logs(ledger, cluster, logged_before):
    for process, start in zip(cluster.processes, logged_before, strict=True):
        log = process.log()[start:]
        if MARKER.search(log) or cluster.api_key in log:
            ledger.report("text_in_log", f"the log of {process.name} holds a message's text or a key")
        for line in _UNHANDLED.findall(log):
            ledger.report("bug_logged", f"{process.name}: {line}")
