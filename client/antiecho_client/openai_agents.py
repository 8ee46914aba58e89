"""Antiecho as the memory of the OpenAI Agents SDK. Needs `antiecho-client[openai-agents]`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Unpack, cast

from agents import FunctionTool, SessionABC, SessionSettings, Tool, TResponseInputItem
from agents.memory import await_session_mutation
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit
from agents.tool_context import ToolContext

from antiecho_client._client import AsyncAntiecho
from antiecho_client._encoding import json_body
from antiecho_client._errors import SessionNotFound
from antiecho_client.types import Message, PromptOptions

__all__ = ["AntiechoSession"]


class AntiechoSession(SessionABC):
    """A `Session` for `Runner.run(agent, text, session=...)`.

    Items come back as they were added. With any prompt option, such as `max_tokens`, the history that a run
    starts from is compacted instead.
    """

    def __init__(
        self,
        client: AsyncAntiecho,
        session_id: str,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        **prompt: Unpack[PromptOptions],
    ) -> None:
        if not isinstance(client, AsyncAntiecho):
            raise TypeError("The Agents SDK awaits its session, so AntiechoSession needs an AsyncAntiecho.")
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or {})
        self._client = client
        self._session = client.session(session_id)
        self._prompt = prompt

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        items: list[Message] = []
        # The SDK compares limited reads with what it added, so those are never compacted.
        if limit is None and self._prompt:
            context = await self._session.context([], **self._prompt)
            sourced = zip(context["messages"], context["report"]["sources"], strict=True)
            items = [message for message, source in sourced if source["part"] != "system"]
        else:
            with suppress(SessionNotFound):
                items = await self._session.messages(last=None if limit is None else max(limit, 0))
        return cast(list[TResponseInputItem], items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        async def record() -> None:
            for given, answered in _as_turns(cast(list[Message], items)):
                await self._session.record(given, answered)

        json_body({"items": items})  # an item that can't be stored keeps the earlier ones out too
        await await_session_mutation(record())

    async def pop_item(self) -> TResponseInputItem | None:
        with suppress(SessionNotFound):
            return cast(TResponseInputItem | None, await await_session_mutation(self._session.pop()))
        return None

    async def clear_session(self) -> None:
        with suppress(SessionNotFound):
            await await_session_mutation(self._session.erase())

    async def context_tools(self) -> list[Tool]:
        """The tools with which an agent reads and trims its history, for `Agent(tools=...)`."""
        return [self._tool(definition["function"]) for definition in await self._client.tools()]

    def _tool(self, function: dict[str, Any]) -> FunctionTool:
        async def invoke(_: ToolContext[Any], arguments: str) -> str:
            return await self._session.call_tool(function["name"], arguments)

        return FunctionTool(
            function["name"],
            function["description"],
            function["parameters"],
            invoke,
            strict_json_schema=False,
        )


def _as_turns(items: Sequence[Message]) -> Iterator[tuple[list[Message], list[Message]]]:
    """Only a speaker other than the model starts a turn, so a call and its result are stored together."""
    given: list[Message] = []
    answered: list[Message] = []
    for item in items:
        is_given = item.get("role") in ("user", "system", "developer")
        if is_given and answered:
            yield given, answered
            given, answered = [], []
        is_leading_result = not answered and str(item.get("type")).endswith(("_output", "_response"))
        (given if is_given or is_leading_result else answered).append(item)
    if given or answered:
        yield given, answered
