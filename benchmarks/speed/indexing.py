"""How fast one worker core indexes and summarises, and what that leaves on disk."""

from time import perf_counter

import psutil

from app.embeddings.backends import load_embedder
from app.messages.model import Message
from app.settings import Settings
from benchmarks.speed.corpus import messages_of
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig

_TURNS = 1500
_SIZE = """
    SELECT sum(pg_total_relation_size(oid))::float FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""


async def worker_rate(rig: Rig, results: Results) -> None:
    turns = rig.corpus.history(_TURNS)
    texts = [Message(message).text for message in messages_of(turns)]
    embedder = load_embedder(Settings())
    embedder.embed(texts[:50])

    async with rig.api() as api, rig.workers(api) as worker:
        processes = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]
        for process in processes:
            _keep_to_one_core(process)
        before = await rig.sql.fetchval(_SIZE)
        await rig.session(api).fill(turns)
        started = perf_counter()
        await rig.caught_up()
        seconds = perf_counter() - started
        stored = await rig.sql.fetchval(_SIZE) - before

    cores = psutil.Process().cpu_affinity()
    _keep_to_one_core(psutil.Process())
    started = perf_counter()
    embedder.embed(texts)
    model_seconds = perf_counter() - started
    _keep_to(psutil.Process(), cores)

    results.ratio(
        "Turns indexed and summarised per second, one worker core",
        f"{model_seconds / seconds:.0%} of the model alone",
        f"{_TURNS / seconds:.0f} against {_TURNS / model_seconds:.0f}",
    )
    text_bytes = sum(len(text.encode()) for text in texts)
    results.note(
        "Bytes stored per turn, with indexes, vectors and summaries",
        f"{stored / _TURNS:,.0f}, for {text_bytes / _TURNS:.0f} of text",
    )


def _keep_to_one_core(process: psutil.Process) -> None:
    _keep_to(process, process.cpu_affinity()[:1])


def _keep_to(process: psutil.Process, cores: list[int]) -> None:
    for thread in process.threads():
        psutil.Process(thread.id).cpu_affinity(cores)
