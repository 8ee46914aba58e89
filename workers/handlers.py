"""Which code does each kind of job."""

from app.jobs.runner import Handler
from app.services import Services


def handlers_for(services: Services) -> dict[str, Handler]:
    return {}
