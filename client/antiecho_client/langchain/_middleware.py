"""Makes each model call of an agent one turn: a prompt that fits, and a reply that is checked."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config

from antiecho_client._client import Antiecho, AsyncAntiecho
from antiecho_client._errors import EchoRejected
from antiecho_client._modes import run_blocking
from antiecho_client._session import AsyncSession
from antiecho_client._turn import AsyncTurn
from antiecho_client.langchain._prompt import Prompt, usage_of
from antiecho_client.types import PromptOptions, Verdict

_DRAFTS = 3
_STOPPED = "I stopped here, because I kept making the same tool calls and getting the same results."

_Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class AntiechoMiddleware(AgentMiddleware[Any, Any, Any]):
    """For `create_agent`. Give it an `Antiecho` to `invoke`, an `AsyncAntiecho` to `ainvoke`.

    The session is `session_id`, or else each run's `thread_id`. On an echo or a tool loop, `regenerate` asks
    for up to three drafts and delivers the last, `reject` raises `EchoRejected` instead of delivering it, and
    `flag` only records the verdict.
    """

    def __init__(
        self,
        client: Antiecho | AsyncAntiecho,
        session_id: str | None = None,
        *,
        max_tokens: int | None = None,
        recall_tokens: int | None = None,
        on_echo: Literal["regenerate", "reject", "flag"] = "regenerate",
    ) -> None:
        if on_echo not in ("regenerate", "reject", "flag"):
            raise ValueError(f"on_echo is 'regenerate', 'reject' or 'flag', not {on_echo!r}.")
        self._client = client
        self._session_id = session_id
        self._budget: PromptOptions = {"max_tokens": max_tokens, "recall_tokens": recall_tokens}
        self._on_echo = on_echo

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        async def call_model(request: ModelRequest[Any]) -> ModelResponse[Any]:
            return handler(request)

        self._blocking_client()
        return run_blocking(self._take_turn(request, call_model))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: _Handler) -> ModelResponse[Any]:
        self._async_client()
        return await self._take_turn(request, handler)

    def context_tools(self) -> list[BaseTool]:
        """`list_context`, `ignore_context` and `unignore_context`, for `create_agent(tools=...)`."""
        return [self._tool(definition["function"]) for definition in self._blocking_client().tools()]

    async def acontext_tools(self) -> list[BaseTool]:
        """`context_tools`, for an `AsyncAntiecho`."""
        return [self._tool(definition["function"]) for definition in await self._async_client().tools()]

    async def _take_turn(self, request: ModelRequest[Any], call_model: _Handler) -> ModelResponse[Any]:
        session, prompt = self._session(), Prompt(request)
        options = prompt.options | self._budget
        drafts: list[BaseMessage] = []
        async with session.turn(prompt.input, history=prompt.history, **options) as turn:
            attempt = prompt.request_for(turn.context)
            for number in range(1, _DRAFTS + 1):
                response = await call_model(attempt)
                drafts += response.result
                try:
                    return await _deliver(turn, response, drafts, refuse_echo=self._on_echo != "flag")
                except EchoRejected as rejected:
                    echo = rejected.echo
                    if number == _DRAFTS and self._must_raise(echo, request):
                        raise
                if number < _DRAFTS:
                    attempt = await _advised(session, prompt, options, echo, is_last=number + 1 == _DRAFTS)
            if echo["kind"] == "tool_loop":
                return await _deliver(turn, ModelResponse([AIMessage(_STOPPED)]), drafts, stopped=echo)
            return await _deliver(turn, response, drafts)

    def _must_raise(self, echo: Verdict, request: ModelRequest[Any]) -> bool:
        """A caller that expects a structured answer can't be told about a loop in words."""
        return self._on_echo == "reject" or (
            echo["kind"] == "tool_loop" and request.response_format is not None
        )

    def _session(self) -> AsyncSession:
        """On a sync client's wire its calls block instead of suspending, so one code serves both."""
        session_id = self._session_id or get_config().get("configurable", {}).get("thread_id")
        if session_id is None:
            raise ValueError(
                "AntiechoMiddleware has no session. Give it a `session_id`, "
                'or run the agent with {"configurable": {"thread_id": ...}}.'
            )
        return AsyncSession(self._client._wire, session_id)

    def _tool(self, function: dict[str, Any]) -> BaseTool:
        async def run(**arguments: Any) -> str:
            return await self._session().call_tool(function["name"], arguments)

        def run_now(**arguments: Any) -> str:
            return run_blocking(run(**arguments))

        is_async = isinstance(self._client, AsyncAntiecho)
        return StructuredTool(
            name=function["name"],
            description=function["description"],
            args_schema=function["parameters"],
            func=None if is_async else run_now,
            coroutine=run if is_async else None,
        )

    def _blocking_client(self) -> Antiecho:
        if not isinstance(self._client, Antiecho):
            raise TypeError("With an AsyncAntiecho, use `ainvoke`, `astream` and `acontext_tools`.")
        return self._client

    def _async_client(self) -> AsyncAntiecho:
        if not isinstance(self._client, AsyncAntiecho):
            raise TypeError(
                "`ainvoke`, `astream` and `acontext_tools` need the middleware to have an AsyncAntiecho."
            )
        return self._client


async def _deliver(
    turn: AsyncTurn,
    response: ModelResponse[Any],
    drafts: list[BaseMessage],
    *,
    refuse_echo: bool = False,
    stopped: Verdict | None = None,
) -> ModelResponse[Any]:
    output = convert_to_openai_messages(response.result)
    await turn.complete(output, on_echo="reject" if refuse_echo else "flag", usage=usage_of(drafts))
    for message in response.result[:1]:
        message.response_metadata["antiecho"] = {"turn_id": turn.id, "echo": stopped or turn.echo}
    return response


async def _advised(
    session: AsyncSession, prompt: Prompt, options: PromptOptions, echo: Verdict, is_last: bool
) -> ModelRequest[Any]:
    """The prompt with room for the advice. Models copy what they see, so the last one hides the original."""
    advice = {"role": "user", "content": echo["advice"] or echo["reason"]}
    options = {**options, "query": prompt.question}
    context = await session.context([*prompt.input, advice], history=prompt.history, **options)
    return prompt.request_for(context, [match["turn_id"] for match in echo["matches"]] if is_last else ())
