"""The fault suite. It starts its own servers, and exits with 1 if the checker finds anything."""

import argparse
import sys
from collections import Counter
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic

import uvloop

from tests.chaos.cluster import FAULTS, running_cluster
from tests.chaos.run import run_chaos
from tests.chaos.sabotage import SABOTAGES, sabotaged


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--turns", type=int, default=20_000, help="at least this many (default: 20000)")
    parser.add_argument("--faults", type=int, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break this guarantee on purpose")
    parser.add_argument(
        "--keep", type=Path, help="a new folder for the database and logs, if there are findings"
    )
    by_name = {fault.__name__: fault for fault in FAULTS}
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name, help="the kinds of fault")
    arguments = parser.parse_args()
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists already. Give --keep a new folder.")
    faults = [by_name[name] for name in islice(cycle(arguments.only), arguments.faults)]
    Random(arguments.seed).shuffle(faults)

    started = monotonic()
    with running_cluster() as cluster:
        run = run_chaos(
            cluster,
            arguments.seed,
            arguments.turns,
            faults,
            on_fault=partial(_announce, len(faults), started),
        )
        with sabotaged(cluster.database_url, arguments.sabotage) if arguments.sabotage else nullcontext():
            ledger = uvloop.run(run)
        _print_report(ledger, faults, monotonic() - started)
        if arguments.keep and ledger.violations:
            cluster.keep(arguments.keep)
            print(f"The database and the logs are in {arguments.keep}")
    return 1 if ledger.violations else 0


def _announce(total, started, ledger):
    fault, seconds = ledger.recoveries[-1]
    print(
        f"{monotonic() - started:5.0f} s {ledger.acknowledged:>8,} turns {len(ledger.violations):>3} findings"
        f"  fault {len(ledger.recoveries)}/{total}, {fault}: back in {seconds:.1f} s",
        flush=True,
    )


def _print_report(ledger, faults, seconds):
    sessions = ledger.sessions
    print(f"\n{ledger.acknowledged:,} turns acknowledged in {len(sessions):,} sessions, in {seconds:.0f} s")
    print(f"{len(faults)} faults: {_tally(fault.__name__ for fault in faults)}")
    if faults:
        fault, slowest = max(ledger.recoveries, key=lambda recovery: recovery[1])
        middle = median(seconds for _, seconds in ledger.recoveries)
        print(f"Service was back in {middle:.1f} s at the median, and in {slowest:.1f} s at worst ({fault})")
    calls = [turn for session in sessions if session.policy is not None for turn in session.turns]
    replies = sum(call.is_acknowledged for call in calls)
    unrecorded = sum(call.is_unrecorded for call in calls)
    print(f"{replies:,} replies came through the gateway, {unrecorded:,} of them marked as not recorded")
    print(f"{ledger.events:,} echo events")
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
