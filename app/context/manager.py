"""Builds the next prompt of a branch."""

from collections.abc import Collection
from uuid import UUID

from app.context.request import Context, ContextRequest, Report, Source
from app.embeddings.service import EmbeddingService
from app.history.branch import Branch
from app.history.images import with_images
from app.history.reader import History
from app.messages.shapes import Message
from app.messages.tokens import count_messages
from app.policy import DEFAULT_MAX_TOKENS
from app.storage.database import Database


class ContextWindowManager:
    def __init__(self, database: Database, history: History, embeddings: EmbeddingService) -> None:
        self._database = database
        self._history = history

    async def build(
        self,
        branch: Branch,
        request: ContextRequest,
        input: list[Message],
        *,
        leave_out_replies_of: Collection[UUID] = (),
    ) -> Context:
        budget = request.max_tokens or branch.policy.max_tokens or DEFAULT_MAX_TOKENS
        system = request.system or []
        tokens = 3 + count_messages(system + input)
        places = []
        for place in await self._history.places(branch, limit=1000, newest_first=True):
            if tokens + place.tokens > budget:
                break
            tokens += place.tokens
            places.append(place)
        turns = await self._history.turns(places[::-1])
        stored = [message for turn in turns for message in turn.messages]
        messages = system + await with_images(self._database, branch.conversation_id, stored) + input
        report = Report([turn.place.id for turn in turns], sources=[Source("window", 0) for _ in messages])
        return Context(messages, tokens, budget, report)
