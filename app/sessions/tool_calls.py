"""Runs one call of a tool in `TOOLS`, whether it came as a request of its own or over MCP."""

from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from app.errors import InvalidRequest, describe_invalid
from app.memory.recall.search import Recall
from app.messages.fields import RequestModel
from app.sessions import search, tools
from app.sessions.errors import ToolNotFound
from app.sessions.schemas import Listing, ReadArguments, SearchArguments, TurnIds
from app.storage.history import History
from app.storage.repositories.sessions import SessionRef
from app.turns.commit import Retry, SessionWriter, Written

Arguments = TypeVar("Arguments", bound=RequestModel)

WRITING_TOOLS = ("ignore_context", "unignore_context")


class ToolCalls:
    def __init__(self, history: History, recall: Recall, writer: SessionWriter) -> None:
        self._history = history
        self._recall = recall
        self._writer = writer

    async def run(
        self,
        ref: SessionRef,
        name: str,
        arguments: dict[str, Any],
        thread: str | None,
        key: str | None = None,
    ) -> Written:
        if name not in WRITING_TOOLS:
            return Written(await self._read(ref, name, arguments, thread), replayed=False)
        turn_ids, ignored = _checked(TurnIds, arguments).turn_ids, name == "ignore_context"
        request = ["ignore", ignored, sorted(map(str, turn_ids)), *filter(None, [thread])]
        flag = partial(tools.ignore_context, turn_ids=turn_ids, ignored=ignored)
        return await self._writer.write(ref, flag, Retry(key, request) if key else None, thread=thread)

    async def _read(self, ref: SessionRef, name: str, arguments: dict[str, Any], thread: str | None) -> Any:
        history = self._history
        match name:
            case "list_context":
                return await tools.list_context(history, ref, _checked(Listing, arguments), thread)
            case "search_context":
                wanted = _checked(SearchArguments, arguments)
                return await search.search_context(history, self._recall, ref, wanted, thread)
            case "read_context":
                return await search.read_context(history, ref, _checked(ReadArguments, arguments))
        raise ToolNotFound


def _checked(model: type[Arguments], arguments: dict[str, Any]) -> Arguments:
    """Every tool takes `user_id`, so that a caller need not know which ones use it."""
    if "user_id" not in model.model_fields:
        arguments = {name: value for name, value in arguments.items() if name != "user_id"}
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        raise InvalidRequest(describe_invalid(error.errors())) from None
