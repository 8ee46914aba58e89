"""Makes each model call of an agent one turn: a prompt that fits, and a reply that is checked."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack
from typing import Any, Literal, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config

from antiecho_client._client import Antiecho, AsyncAntiecho
from antiecho_client._errors import EchoRejected, InvalidRequest
from antiecho_client._modes import run_blocking
from antiecho_client._session import AsyncSession
from antiecho_client._turn import AsyncTurn
from antiecho_client.langchain._prompt import Prompt, as_openai, usage_of
from antiecho_client.langchain._threads import sub_agent_thread, thread_of_caller, tool_call_of
from antiecho_client.types import Context, OutputOptions, PromptOptions, Verdict

# For an older server, which knows no threads or windows, and sends no decision.
_NO_WINDOWS = "`context.window` is not a known field"
_DRAFTS = 3
_STOPPED = "I stopped here, because I kept making the same tool calls and getting the same results."

_Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class AntiechoMiddleware(AgentMiddleware[Any, Any, Any]):
    """For `create_agent`. Give it an `Antiecho` to `invoke`, an `AsyncAntiecho` to `ainvoke`.

    The session is `session_id`, or else each run's `thread_id`. On an echo or a tool loop, `regenerate` does
    what the server decides, `reject` asks again likewise but raises `EchoRejected` if no draft passes, and
    `flag` only records the verdict. An agent that runs in another's tool call gets a thread of its own, and
    `thread` names one for any other.
    """

    def __init__(
        self,
        client: Antiecho | AsyncAntiecho,
        session_id: str | None = None,
        *,
        thread: str | None = None,
        max_tokens: int | None = None,
        recall_tokens: int | None = None,
        on_echo: Literal["regenerate", "reject", "flag"] = "regenerate",
    ) -> None:
        if on_echo not in ("regenerate", "reject", "flag"):
            raise ValueError(f"on_echo is 'regenerate', 'reject' or 'flag', not {on_echo!r}.")
        self._client = client
        self._session_id = session_id
        self._thread = thread
        self._is_server_older = False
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

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._tool_call(request):
            return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        with self._tool_call(request):
            return await handler(request)

    def context_tools(self) -> list[BaseTool]:
        """The tools with which an agent reads and trims its history, for `create_agent(tools=...)`."""
        return [self._tool(definition["function"]) for definition in self._blocking_client().tools()]

    async def acontext_tools(self) -> list[BaseTool]:
        """`context_tools`, for an `AsyncAntiecho`."""
        return [self._tool(definition["function"]) for definition in await self._async_client().tools()]

    async def _take_turn(self, request: ModelRequest[Any], call_model: _Handler) -> ModelResponse[Any]:
        session, prompt = self._session(), Prompt(request)
        drafts: list[BaseMessage] = []
        echoes: list[Verdict] = []
        on_echo: Literal["flag", "reject"] = "flag" if self._on_echo == "flag" else "reject"
        earlier = None
        async with AsyncExitStack() as stack:
            turn, options, thread = await self._open(stack, session, prompt, request.state)
            context = turn.context
            while True:
                response = await call_model(prompt.request_for(context))
                drafts += response.result
                try:
                    return await _deliver(turn, response, drafts, on_echo=on_echo, earlier_echoes=earlier)
                except EchoRejected as error:
                    rejected = error
                echoes.append(rejected.echo)
                earlier = echoes if rejected.decision else None  # an older server refuses the field
                action = _next_action(rejected, len(echoes))
                if action != "ask_again":
                    break
                context = await _redraft_context(session, prompt, options, thread, rejected)
            # A caller that expects a structured answer can't be told about a loop in words.
            if self._on_echo == "reject" or (action == "stop" and request.response_format is not None):
                raise rejected
            if action == "stop":
                return await _stop(turn, rejected, drafts, earlier)
            return await _deliver(turn, response, drafts, earlier_echoes=earlier)

    async def _open(
        self, stack: AsyncExitStack, session: AsyncSession, prompt: Prompt, state: Mapping[str, Any]
    ) -> tuple[AsyncTurn, PromptOptions, str | None]:
        options, thread = prompt.options | self._budget, self._thread_for(state)
        if not self._is_server_older:
            options["window"] = prompt.window
        turn = session.turn(prompt.input, history=prompt.history, thread=thread, **options)
        try:
            return await stack.enter_async_context(turn), options, thread
        except InvalidRequest as refusal:
            if "window" not in options or _NO_WINDOWS not in refusal.detail:
                raise
        self._is_server_older = True
        return await self._open(stack, session, prompt, state)

    def _thread_for(self, state: Mapping[str, Any]) -> str | None:
        return None if self._is_server_older else self._thread or sub_agent_thread(self._id(), state)

    def _tool_call(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        return tool_call_of(self._id(), self._thread_for(request.state))

    def _id(self) -> str | None:
        return self._session_id or get_config().get("configurable", {}).get("thread_id")

    def _session(self) -> AsyncSession:
        """On a sync client's wire its calls block instead of suspending, so one code serves both."""
        if (session_id := self._id()) is None:
            raise ValueError(
                "AntiechoMiddleware has no session. Give it a `session_id`, "
                'or run the agent with {"configurable": {"thread_id": ...}}.'
            )
        return AsyncSession(self._client._wire, session_id)

    def _tool(self, function: dict[str, Any]) -> BaseTool:
        async def run(**arguments: Any) -> str:
            return await self._session().call_tool(function["name"], arguments, thread=thread_of_caller())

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
    turn: AsyncTurn, response: ModelResponse[Any], drafts: list[BaseMessage], **options: Unpack[OutputOptions]
) -> ModelResponse[Any]:
    options["usage"] = usage_of(drafts)
    await turn.complete(as_openai(response.result), **options)
    for message in response.result[:1]:
        message.response_metadata["antiecho"] = {"turn_id": turn.id, "echo": turn.echo}
    return response


async def _stop(
    turn: AsyncTurn, rejected: EchoRejected, drafts: list[BaseMessage], earlier: list[Verdict] | None
) -> ModelResponse[Any]:
    decision = rejected.decision
    message = AIMessage((decision and decision["stop_message"]) or _STOPPED)
    stopped = rejected.echo if decision else None
    response = await _deliver(turn, ModelResponse([message]), drafts, earlier_echoes=earlier, stopped=stopped)
    message.response_metadata["antiecho"]["echo"] = rejected.echo
    return response


async def _redraft_context(
    session: AsyncSession, prompt: Prompt, options: PromptOptions, thread: str | None, rejected: EchoRejected
) -> Context:
    if decision := rejected.decision:
        return await session.context(
            prompt.input,
            history=prompt.history,
            thread=thread,
            advice=decision["advice"],
            leave_out_replies_of=decision["leave_out_turn_ids"],
            **options,
        )
    advised = prompt.input_with(rejected.echo["advice"] or rejected.echo["reason"] or "")
    return await session.context(advised, history=prompt.history, **options | {"query": prompt.question})


def _next_action(rejected: EchoRejected, drafts: int) -> str:
    if rejected.decision:
        return rejected.decision["action"]
    if drafts < _DRAFTS:
        return "ask_again"
    return "stop" if rejected.echo["kind"] == "tool_loop" else "deliver"
