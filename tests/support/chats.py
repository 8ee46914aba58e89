"""One session, driven through the services in this process. Its jobs run only when asked."""

from functools import partial
from uuid import uuid4

from app.context.schemas import ContextRequest
from app.memory.summaries.service import current_summary
from app.sessions.service import set_policy
from app.storage.repositories.jobs import Job, JobKind
from app.storage.repositories.sessions import SessionRef
from app.turns.schemas import TurnRequest
from workers.handlers import handlers_for


class Chat:
    def __init__(self, services, ref=None):
        self.services = services
        self.ref = ref or SessionRef("default", uuid4().hex)

    async def record(self, input, output, **fields):
        request = TurnRequest(input=input, output=output, **fields)
        return (await self.services.recorder.submit(self.ref, uuid4().hex, request)).row

    async def context(self, **fields):
        return await self.services.previews.context(self.ref, ContextRequest(**fields))

    async def change(self, operation, **arguments):
        """Runs one of the operations in `app.turns`, such as `forget`."""
        await self.services.writer.write(self.ref, partial(operation, **arguments), create=True)

    async def set_policy(self, **overrides):
        await self.change(set_policy, overrides=overrides)

    async def branch(self):
        return (await self.services.history.session(self.ref)).branch

    async def summary(self):
        return await current_summary(self.services.history, await self.branch())

    async def work(self, *kinds):
        target = (await self.branch()).conversation_id
        for kind in kinds or (JobKind.INDEX, JobKind.SUMMARIZE):
            await handlers_for(self.services)[kind](Job(0, kind, target, 1, 1, 1))
