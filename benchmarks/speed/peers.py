"""What people use instead, in process and on the same Postgres."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from langchain_core.messages import trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from sqlalchemy.ext.asyncio import create_async_engine

from app.policy import DEFAULT_MAX_TOKENS
from benchmarks.speed.corpus import Exchange, messages_of

TakeTurn = Callable[[Exchange], Awaitable[None]]

_TAIL_ITEMS = 100


@asynccontextmanager
async def langgraph_thread(database_url: str, history: Sequence[Exchange]) -> AsyncIterator[TakeTurn]:
    """A turn loads the thread from the Postgres checkpointer, trims it to the budget, and saves."""
    replies: list[Any] = []

    def model(state: MessagesState) -> dict[str, Any]:
        trim_messages(
            state["messages"], max_tokens=DEFAULT_MAX_TOKENS, token_counter=count_tokens_approximately
        )
        return {"messages": replies.pop()}

    with PostgresSaver.from_conn_string(database_url) as saver:
        saver.setup()
        graph = StateGraph(MessagesState).add_node(model).add_edge(START, "model").compile(checkpointer=saver)
        thread: RunnableConfig = {"configurable": {"thread_id": uuid4().hex}}
        graph.update_state(thread, {"messages": messages_of(history)}, as_node="model")

        async def take_turn(turn: Exchange) -> None:
            replies.append(turn[1])
            question: Any = {"messages": turn[0]}
            graph.invoke(question, thread)

        yield take_turn


@asynccontextmanager
async def agents_sdk_session(database_url: str, history: Sequence[Exchange]) -> AsyncIterator[TakeTurn]:
    """A turn reads the tail of the OpenAI Agents SDK's SQL session, and writes."""
    engine = create_async_engine(database_url.replace("postgresql://", "postgresql+asyncpg://"))
    session = SQLAlchemySession(uuid4().hex, engine=engine, create_tables=True)
    await session.add_items(messages_of(history))

    async def take_turn(turn: Exchange) -> None:
        await session.get_items(limit=_TAIL_ITEMS)
        await session.add_items(messages_of([turn]))

    try:
        yield take_turn
    finally:
        await engine.dispose()
