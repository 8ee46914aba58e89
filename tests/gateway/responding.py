"""A conversation held in the Responses protocol, through the official SDK."""

import json

from openai import omit
from openai.lib.streaming.responses import ResponseStreamState

from tests.gateway.chats import Chat, user
from tests.support.provider import thinking
from tests.support.upstream import call

STOP_MESSAGE = "stuck in a loop"
STYLES = ("resent", "stateless", "references", "chained", "conversation")


def looking(_):
    return thinking("I should look again.", calls=[call("look", place="desk")])


def checked_stream(events):
    """The final response, if the events keep to Open Responses' order and to the SDK's types."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    lifecycle = [event for event in events if hasattr(event, "response")]
    assert [event.type for event in lifecycle[:-1]] == ["response.created", "response.in_progress"]
    assert lifecycle[-1] is events[-1]
    assert len({event.response.id for event in lifecycle}) == 1
    state, opened, done = ResponseStreamState(input_tools=[], text_format=omit), None, []
    for event in events:
        type(event).model_validate(event.to_dict())
        state.handle_event(event)
        if event.type == "response.output_item.added":
            assert (opened, event.output_index) == (None, len(done))
            opened = event.item.id
        elif event.type == "response.output_item.done":
            assert (event.item.id, event.output_index) == (opened, len(done))
            opened, done = None, [*done, event.item]
        elif hasattr(event, "item_id"):
            assert (event.item_id, event.output_index) == (opened, len(done))
    response = events[-1].response
    assert response.output == done
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == response.output_text
    return response


class Responder(Chat):
    """`style` is how the client gives the history: it is one of `STYLES`."""

    style = "resent"
    response = headers = None

    async def send(self, input, stream=False, headers=None, **options):
        # In `extra_body`, because the SDK takes longer to copy a history than the gateway to answer.
        raw = await self.sdk.responses.with_raw_response.create(
            model=self.model.name,
            stream=stream,
            extra_headers=headers,
            extra_body={"input": input},
            **options,
        )
        self.headers = raw.headers
        self.response = checked_stream([event async for event in raw.parse()]) if stream else raw.parse()
        return self.response

    async def say(self, text, stream=False, **options):
        self.history += [] if text is None else [user(text)]
        if self.style == "stateless":
            options |= {"store": False, "include": ["reasoning.encrypted_content"]}
        elif self.style == "conversation":
            options["conversation"] = f"conv_{self.session.id}"
        elif self.style == "chained" and self.response:
            options["previous_response_id"] = self.response.id
        response = await self.send(self.history, stream, **options)
        if self.style in ("chained", "conversation"):
            self.history = []
        elif self.style == "references":
            self.history += [{"type": "item_reference", "id": item.id} for item in response.output]
        else:
            self.history += [item.to_dict() for item in response.output]
        return response

    def run_calls(self, outcome):
        calls = [item for item in self.response.output if hasattr(item, "call_id")]
        self.history += [{"type": f"{c.type}_output", "call_id": c.call_id, "output": outcome} for c in calls]
        return bool(calls)

    async def run(self, task, stream=False, outcome=lambda step: "Nothing there.", **options):
        """As an agent does, until a reply has no call."""
        for step in range(12):
            await self.say(None if step else task, stream, **options)
            if not self.run_calls(outcome(step)):
                return self.response
        raise AssertionError("The run did not end.")

    def without_session(self):
        self.sdk = self.sdk.with_options(base_url=self.session.http.base_url.join("/v1"))

    @property
    def seen_by_model(self):
        """In its last call, with what the provider held."""
        body, api = self.model.requests[-1], self.upstream.responses
        return json.dumps(api.chains[body["conversation"]] if "conversation" in body else api.history(body))
