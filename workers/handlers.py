"""Which code does each kind of job."""

from app.jobs.runner import Handler
from app.memory.recall.indexer import Indexer
from app.memory.summaries.summarizer import Summarizer
from app.retention.cleanup import cleanup_handlers
from app.services import Services
from app.storage.repositories.jobs import JobKind


def handlers_for(services: Services) -> dict[str, Handler]:
    summarizer = Summarizer(services.history, services.upstream)
    return {
        JobKind.INDEX: Indexer(services.history, services.embeddings).run,
        JobKind.SUMMARIZE: summarizer.run,
        JobKind.SUMMARIZE_NOW: summarizer.run,
        **cleanup_handlers(services.database, services.settings.policy),
    }
