"""Which code does each kind of job."""

from app.jobs.queue import JobKind
from app.jobs.runner import Handler
from app.memory.indexer import Indexer
from app.memory.summarizer import Summarizer
from app.services import Services


def handlers_for(services: Services) -> dict[str, Handler]:
    summarizer = Summarizer(services.history, services.upstream)
    return {
        JobKind.INDEX: Indexer(services.history, services.embeddings).run,
        JobKind.SUMMARIZE: summarizer.run,
        JobKind.SUMMARIZE_NOW: summarizer.run,
    }
