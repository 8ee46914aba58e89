"""A short run of the fault suite, and proof that its checker can fail."""

import pytest

from tests.chaos.cluster import ESSENTIAL_FAULTS, running_cluster
from tests.chaos.run import run_chaos
from tests.chaos.sabotage import SABOTAGES, sabotaged


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


async def test_the_guarantees_hold_under_faults(cluster):
    ledger = await run_chaos(cluster, seed=1, turns=200, faults=ESSENTIAL_FAULTS, lanes=2, steps=40)
    assert ledger.violations == []
    assert ledger.acknowledged >= 200
    assert ledger.retries > 0
    assert any(session.erased_markers() for session in ledger.sessions)


@pytest.mark.parametrize("broken", SABOTAGES)
async def test_the_checker_finds_a_guarantee_broken_on_purpose(cluster, broken):
    with sabotaged(cluster.database_url, broken):
        ledger = await run_chaos(cluster, seed=2, turns=1, faults=(), lanes=2, steps=25)
    assert broken in {violation.kind for violation in ledger.violations}
