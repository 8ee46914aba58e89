"""An agent of the OpenAI Agents SDK that remembers between runs, and can tidy its own context.

pip install './client[openai-agents]'
OPENAI_API_KEY=... python examples/agents_sdk.py
"""

import asyncio
import os
from uuid import uuid4

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI

from antiecho_client import AsyncAntiecho
from antiecho_client.openai_agents import AntiechoSession

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
URL = os.environ.get("ANTIECHO_URL", "http://127.0.0.1:8000")


@function_tool
def track_order(number: int) -> str:
    """Tells where an order is."""
    return f"Order {number} left the Lyon depot on Monday."


async def main() -> None:
    async with AsyncAntiecho(URL) as antiecho, AsyncOpenAI() as openai:
        session = AntiechoSession(antiecho, f"example-{uuid4().hex[:8]}", max_tokens=8000)
        agent = Agent(
            name="Support",
            instructions="You are the support agent of a web shop.",
            model=OpenAIChatCompletionsModel(MODEL, openai),
            tools=[track_order, *await session.context_tools()],
        )
        for question in ["Where is order 12?", "Which depot was that?"]:
            result = await Runner.run(agent, question, session=session)
            print(f"> {question}\n{result.final_output}")


if __name__ == "__main__":
    asyncio.run(main())
