"""Which code does each kind of job."""

from app.jobs.queue import JobKind
from app.jobs.runner import Handler
from app.memory.indexer import Indexer
from app.memory.summarizer import Summarizer
from app.services import Services
from app.turns.control.cleanup_jobs import cleanup_handlers


def handlers_for(services: Services) -> dict[str, Handler]:
    summarizer = Summarizer(services.history, services.upstream)
    return {
        JobKind.INDEX: Indexer(services.history, services.embeddings).run,
        JobKind.SUMMARIZE: summarizer.run,
        JobKind.SUMMARIZE_NOW: summarizer.run,
        **cleanup_handlers(services.database, services.settings.policy),
    }
