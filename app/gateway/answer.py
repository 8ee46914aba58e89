"""A finished reply, and how it is kept so that a replay can give it again."""

from dataclasses import dataclass, field
from time import time
from typing import Self
from uuid import UUID, uuid4

from app.gateway.errors import TurnInterrupted
from app.history.images import with_images
from app.messages.shapes import Message
from app.storage.database import Database
from app.turns.view import TurnResult
from app.upstream.chunks import Json, choice_of, chunks_of

_DETAIL = "gateway"


@dataclass(frozen=True, slots=True)
class Answer:
    completion: Json
    turn_id: UUID | None = None
    echo: str | None = None
    attempts: int = 0
    replayed: bool = False
    unsent: list[Json] = field(default_factory=list)  # the rest of a stream that the model began

    @property
    def last_chunks(self) -> list[Json]:
        return self.unsent or chunks_of(self.completion)

    @classmethod
    async def replay(cls, database: Database, turn: TurnResult) -> Self:
        if not turn.body.output:
            raise TurnInterrupted
        [message] = await with_images(database, turn.session.id, turn.body.output[-1:])
        kept = turn.body.details.get(_DETAIL) or {}
        completion = kept.get("reply") or own_completion(message, turn.body.details.get("model"))
        completion = completion | {"choices": [choice_of(completion) | {"message": message}]}
        return cls(completion, turn.row.id, turn.body.echo_kind, kept.get("attempts", 1), replayed=True)


def details_of(completion: Json, attempts: int) -> Json:
    """All of the reply but its message, which is the turn's output."""
    choice = choice_of(completion) | {"message": None}
    return {_DETAIL: {"reply": completion | {"choices": [choice]}, "attempts": attempts}}


def own_completion(message: Message, model: str | None) -> Json:
    """A completion that no model was called for."""
    finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time()),
        "model": model or "",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }
