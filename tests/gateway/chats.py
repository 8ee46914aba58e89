"""A conversation held through the official SDK, as its users hold one."""

from typing import NamedTuple

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from app.messages.identity import identity_of
from app.messages.model import Message
from app.messages.tokens import count_messages
from tests.support.sessions import eventually

ADVICE = "Have you tried turning the router off and on again? That fixes most connection problems."
OTHER_ADVICE = "Please read me the colour of each light on the modem, starting from the left."
COMPLAINT = "I tried that, still down."


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def result(call, content):
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def system(content):
    return {"role": "system", "content": content}


def with_retrieval(question):
    return user(f"Retrieved passage: the manual has more on this.\n\n{question}")


def as_smolagents(reply, outcome):
    """A reply's calls as text, and their result as the user's."""
    calls = [each.model_dump() for each in reply.tool_calls]
    text = f"{reply.content or ''}\nCalling tools:\n{calls}"
    return [assistant([{"type": "text", "text": text}]), user(f"Observation:\n{outcome}")]


def texts(messages):
    return [message.get("content") for message in messages]


def tokens_in(messages, model="gpt-4o"):
    return count_messages(map(Message, messages), model)


def identity_of_raw(message):
    return identity_of(Message(message))


class Received(NamedTuple):
    completion: object
    headers: object

    @property
    def message(self):
        return self.completion.choices[0].message

    @property
    def text(self):
        return self.message.content


async def was_called(model, times):
    async def has_been():
        return len(model.requests) >= times

    await eventually(has_been)


class Chat:
    def __init__(self, session, upstream):
        self.session = session
        self.upstream = upstream
        self.base_url = f"{str(session.http.base_url).rstrip('/')}{session.path}/v1"
        self.sdk = openai.AsyncOpenAI(
            base_url=self.base_url, api_key="sk-caller", max_retries=0, http_client=session.http
        )
        self.model = upstream.default
        self.history = []

    def script(self, *steps, name=None):
        self.model = self.upstream.model(*steps, name=name)
        return self.model

    async def send(self, messages, stream=False, headers=None, **options):
        raw = await self.sdk.chat.completions.with_raw_response.create(
            model=self.model.name, messages=messages, stream=stream, extra_headers=headers, **options
        )
        if not stream:
            return Received(raw.parse(), raw.headers)
        state = ChatCompletionStreamState()
        async for chunk in raw.parse():
            state.handle_chunk(chunk)
        return Received(state.current_completion_snapshot, raw.headers)

    async def open_stream(self, messages, **options):
        return await self.sdk.chat.completions.create(
            model=self.model.name, messages=messages, stream=True, **options
        )

    async def say(self, text, stream=False, **options):
        """Sends the whole history, and keeps the reply with all the fields that the SDK adds."""
        self.history += [] if text is None else [user(text)]
        received = await self.send(self.history, stream, **options)
        self.history.append(received.message.model_dump())
        return received

    async def run_calls(self, outcome):
        self.history += [result(call, outcome) for call in self.history[-1]["tool_calls"]]

    async def model_was_called(self, times):
        await was_called(self.model, times)

    async def all_turns(self):
        return await self.session.turns(branch="all")

    @property
    def last_prompt(self):
        return self.model.requests[-1]["messages"]
