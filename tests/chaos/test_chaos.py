"""A short run of the fault suite, and proof that its checker can fail."""

from contextlib import ExitStack

import pytest

from tests.chaos import cluster as faults
from tests.chaos.run import Kind, run_chaos
from tests.chaos.sabotage import SABOTAGES, sabotaged

FAULTS = (
    faults.kill_api,
    faults.kill_worker,
    faults.kill_postgres,
    faults.restart_redis,
    faults.slow_network,
    faults.partition_postgres,
)
# A busy machine can spend the suite's 15 s on starting one process. A hang outlasts this too.
RECOVERY_SECONDS = 50


@pytest.fixture(scope="module")
def cluster():
    with faults.running_cluster() as running:
        yield running


async def test_the_guarantees_hold_under_faults(cluster):
    ledger = await run_chaos(cluster, 1, 200, FAULTS, lanes=2, steps=18, recovery=RECOVERY_SECONDS)
    assert ledger.violations == []
    assert ledger.acknowledged >= 200
    assert ledger.retries > 0
    assert ledger.events > 0
    assert any(session.erased_markers() for session in ledger.sessions if session.policy is None)
    assert any(session.erased_markers() for session in ledger.sessions if session.policy is not None)


@pytest.mark.parametrize("broken", [name for name in SABOTAGES if name != "slow_recovery"])
async def test_the_checker_finds_a_guarantee_broken_on_purpose(cluster, broken):
    kind = Kind(
        erases=broken == "erased_text_back", policy={} if broken.startswith(("reply", "event")) else None
    )
    with sabotaged(cluster.database_url, broken):
        for seed in range(2, 22):  # not every short conversation holds an echo
            ledger = await run_chaos(cluster, seed, 1, (), lanes=1, steps=18, kinds=[kind])
            if ledger.violations:
                break
    assert broken in {violation.kind for violation in ledger.violations}, ledger.violations


async def test_the_checker_finds_a_recovery_that_is_slow_on_purpose(cluster):
    def restart_postgres(cluster, random):
        faults.restart_postgres(cluster, random)
        sabotage.enter_context(sabotaged(cluster.database_url, "slow_recovery", recovery=0.5))

    with ExitStack() as sabotage:
        kinds = [Kind(erases=False)]
        ledger = await run_chaos(
            cluster, 2, 1, [restart_postgres], lanes=1, steps=9, kinds=kinds, recovery=0.5
        )
    assert {violation.kind for violation in ledger.violations} == {"slow_recovery"}
