"""The three protocols as a client speaks them. A reply is its text, its messages to resend, and its id."""

import json
from typing import NamedTuple


class Reply(NamedTuple):
    text: str
    messages: list
    id: str


class Chat:
    path = "chat/completions"

    def body(self, messages):
        return {"messages": messages}

    def whole(self, body):
        message = body["choices"][0]["message"]
        return Reply(message["content"], [message], body["id"])

    def streamed(self, events):
        if events[-1] != "[DONE]":
            return None
        deltas = [choice["delta"] for event in events[:-1] for choice in event["choices"]]
        text = "".join(delta.get("content") or "" for delta in deltas)
        return Reply(text, [{"role": "assistant", "content": text}], events[0]["id"])


class Messages:
    path = "messages"

    def body(self, messages):
        return {"messages": messages, "max_tokens": 100}

    def whole(self, body):
        return Reply(text_of(body), [{"role": "assistant", "content": body["content"]}], body["id"])

    def streamed(self, events):
        if events[-1]["type"] != "message_stop":
            return None
        text = "".join(event.get("delta", {}).get("text", "") for event in events)
        [begun] = [event["message"] for event in events if event["type"] == "message_start"]
        return self.whole(begun | {"content": [{"type": "text", "text": text}]})


class Responses:
    path = "responses"

    def body(self, messages):
        return {"input": messages}

    def whole(self, body):
        return Reply("".join(map(text_of, body["output"])), body["output"], body["id"])

    def streamed(self, events):
        if events[-1]["type"] != "response.completed":
            return None
        text = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
        return self.whole(events[-1]["response"])._replace(text=text)


PROTOCOLS = (Chat(), Responses(), Messages())


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def events_in(stream):
    data = [line[6:] for line in stream.splitlines() if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def error_code(values):
    """Of the error that a body is, or that a stream holds."""
    errors = (value["error"] for value in values if isinstance(value, dict) and value.get("error"))
    return next((error.get("code") or "unnamed" for error in errors), None)
