"""The fault suite. It starts its own servers, and exits with 1 if the checker finds anything."""

import argparse
import asyncio
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import cycle, islice
from random import Random
from time import monotonic

from tests.chaos.cluster import FAULTS, running_cluster
from tests.chaos.run import run_chaos
from tests.chaos.sabotage import SABOTAGES, sabotaged


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000, help="at least this many (default: 20000)")
    parser.add_argument("--faults", type=int, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break this guarantee on purpose")
    arguments = parser.parse_args()
    faults = list(islice(cycle(FAULTS), arguments.faults))
    Random(arguments.seed).shuffle(faults)

    started = monotonic()
    with (
        running_cluster() as cluster,
        sabotaged(cluster.database_url, arguments.sabotage) if arguments.sabotage else nullcontext(),
    ):
        ledger = asyncio.run(run_chaos(cluster, arguments.seed, arguments.turns, faults, on_fault=_announce))
        if ledger.violations:
            _print_errors_logged(cluster)
    _print_report(ledger, faults, monotonic() - started)
    return 1 if ledger.violations else 0


def _announce(fault, ledger):
    print(f"{ledger.acknowledged:>7,} turns  {fault.__name__}", flush=True)


def _print_errors_logged(cluster):
    for process in cluster.processes:
        for line in [line for line in process.log().splitlines() if '"stack"' in line][-3:]:
            print(f"{process.name} logged: {line}")


def _print_report(ledger, faults, seconds):
    sessions = ledger.sessions
    print(f"\n{ledger.acknowledged:,} turns acknowledged in {len(sessions):,} sessions, in {seconds:.0f} s")
    print(f"{len(faults)} faults: {_tally(fault.__name__ for fault in faults)}")
    print(f"{ledger.retries:,} requests retried")
    wipes = sum(len(session.wipes) for session in sessions)
    deletions = sum(turn.deletion is not None for session in sessions for turn in session.turns)
    erased = sum(len(session.erased_markers()) for session in sessions)
    print(f"{wipes:,} forgets and session erasures and {deletions:,} turn erasures took {erased:,} turns")
    print(f"{len(ledger.violations):,} violations: {_tally(found.kind for found in ledger.violations)}")
    for violation in ledger.violations[:20]:
        print(f"  {violation.kind}: {violation.detail}")


def _tally(names):
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common()) or "none"


if __name__ == "__main__":
    sys.exit(main())
