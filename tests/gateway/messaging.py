"""A conversation held in Anthropic's Messages protocol, through the official SDK."""

import json

import anthropic
from anthropic.lib.streaming._messages import accumulate_event

from tests.gateway.chats import Chat, user
from tests.support.provider import thinking
from tests.support.upstream import call

MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]


def looking(_):
    return thinking("I should look again.", calls=[call("look", place="desk")])


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def checked_stream(events):
    """The message as the SDK puts it together, if the events come in the protocol's order."""
    first, *middle, ending, last = events
    assert (first.type, ending.type, last.type) == ("message_start", "message_delta", "message_stop")
    opened, count = None, 0
    for event in middle:
        if event.type == "content_block_start":
            assert opened is None
            opened, count = count, count + 1
        assert event.index == opened
        if event.type == "content_block_stop":
            opened = None
    assert opened is None
    message, buffers = None, {}
    for event in events:
        message = accumulate_event(event=event, current_snapshot=message, json_bufs=buffers)
    return message


class Messenger(Chat):
    message = headers = None

    def __init__(self, session, upstream):
        super().__init__(session, upstream)
        self.sdk = anthropic.AsyncAnthropic(
            base_url=self.base_url.removesuffix("/v1"),
            api_key="sk-ant-caller",
            max_retries=0,
            http_client=session.http,
        )

    async def send(self, messages, stream=False, headers=None, **fields):
        # In `extra_body`, because the SDK takes longer to copy a history than the gateway to answer.
        raw = await self.sdk.messages.with_raw_response.create(
            model=self.model.name,
            max_tokens=1000,
            messages=[],
            stream=stream,
            extra_headers=headers,
            extra_body={"messages": messages, **fields},
        )
        self.headers, parsed = raw.headers, await raw.parse()
        self.message = checked_stream([event async for event in parsed]) if stream else parsed
        return self.message

    async def say(self, content, stream=False, **options):
        self.history += [] if content is None else [user(content)]
        return self.keep(await self.send(self.history, stream, **options))

    def keep(self, message):
        self.history.append({"role": "assistant", "content": [block.to_dict() for block in message.content]})
        return message

    def run_calls(self, outcome):
        calls = [block for block in self.message.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": each.id, "content": outcome} for each in calls]
        self.history += [user(results)] if results else []
        return bool(calls)

    async def run(self, task, stream=False, **options):
        """As an agent does, until a reply has no call."""
        for step in range(12):
            await self.say(None if step else task, stream, tools=TOOLS, **options)
            if not self.run_calls("Nothing there."):
                return self.message
        raise AssertionError("The run did not end.")

    @property
    def seen_by_model(self):
        return json.dumps(self.model.requests[-1])
