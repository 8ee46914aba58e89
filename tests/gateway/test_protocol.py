"""The gateway is invisible to a client that gives it no cause."""

import json

import openai
import pytest

from tests.gateway.chats import ADVICE, OTHER_ADVICE, assistant, texts, user
from tests.support.sessions import ok
from tests.support.upstream import USAGE, Reply, call

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5E"
    "rkJggg=="
)


async def test_the_sync_sdk_names_its_session_in_a_header(chat, gateway, stream):
    model = chat.script(ADVICE)
    headers = {"X-Session-Id": chat.session.id}
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="sk-caller", default_headers=headers) as sdk:
        raw = sdk.chat.completions.with_raw_response.create(
            model=model.name, messages=[user("Hi")], stream=stream
        )
        if stream:
            text = "".join(chunk.choices[0].delta.content or "" for chunk in raw.parse())
        else:
            text = raw.parse().choices[0].message.content
        assert model.name in [each.id for each in sdk.models.list()]
        assert sdk.models.retrieve(model.name).id == model.name
    [turn] = await chat.all_turns()
    assert text == ADVICE
    assert (turn["input"], turn["output"]) == ([user("Hi")], [assistant(ADVICE)])
    assert (raw.headers["x-turn-id"], raw.headers["x-echo-attempts"]) == (turn["id"], "1")
    assert raw.headers.get("x-echo") == (None if stream else "none")
    assert model.headers[0]["authorization"] == "Bearer sk-caller"


async def test_unknown_fields_pass_both_ways(chat, stream):
    reasoning = {"reasoning_content": "They want a number.", "annotations": [{"type": "note"}]}
    model = chat.script(Reply('{"n": 4}', message_fields=reasoning, fields={"provider": {"zone": "eu"}}))
    messages = [{"role": "developer", "content": "Be brief."}, user("2+2?") | {"name": "ann", "mood": [1]}]
    options = {"temperature": 0.25, "seed": 2**70, "response_format": {"type": "json_object"}}
    received = await chat.send(messages, stream, extra_body={"top_k": 7}, **options)
    asked = {"stream_options": {"include_usage": True}} if stream else {}
    assert model.requests == [
        {"model": model.name, "messages": messages, "stream": stream, "top_k": 7, **options, **asked}
    ]
    assert received.message.reasoning_content == "They want a number."
    assert received.completion.provider == {"zone": "eu"}
    assert (await chat.session.messages())[-1] == assistant('{"n": 4}') | reasoning


async def test_parallel_calls_and_their_results_line_up(chat, stream):
    calls = [call("weather", city="Oslo"), call("weather", city="Lima")]
    chat.script(Reply(calls=calls), "Oslo has rain and Lima has fog.")
    first = await chat.say("Weather in Oslo and Lima?", stream)
    assert [(each.id, each.function.arguments) for each in first.message.tool_calls] == [
        (each["id"], each["function"]["arguments"]) for each in calls
    ]
    await chat.run_calls("wet")
    await chat.say(None, stream)
    turns = await chat.all_turns()
    assert turns[0]["output"] == [{"role": "assistant", "content": None, "tool_calls": calls}]
    assert (turns[1]["parent_id"], turns[1]["input"]) == (turns[0]["id"], chat.history[2:4])


async def test_an_image_reaches_the_model_and_stripping_it_is_no_edit(chat):
    question = {"type": "text", "text": "What is this?"}
    picture = user([question, {"type": "image_url", "image_url": {"url": PIXEL}}])
    reply = assistant((await chat.send([picture])).text)
    assert chat.last_prompt == [picture]
    await chat.send([picture, reply, user("And its colour?")])
    assert chat.last_prompt[0] == picture
    await chat.send([user([question]), reply, user("And its size?")])
    first, *others = await chat.all_turns()
    assert [turn["parent_id"] for turn in others] == [first["id"]] * 2


@pytest.mark.parametrize("include_usage", [False, True])
async def test_a_stream_has_a_usage_chunk_only_if_asked_but_is_always_counted(chat, include_usage):
    response = await chat.open_stream([user("Hi")], stream_options={"include_usage": include_usage})
    chunks = [chunk async for chunk in response]
    assert [chunk.usage.total_tokens for chunk in chunks if not chunk.choices] == [110] * include_usage
    assert (await chat.all_turns())[0]["usage"] == USAGE


async def test_the_prompt_is_the_clients_own_copy_with_system_messages_in_place(chat):
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    chat.script(Reply(ADVICE, message_fields={"reasoning_content": "Hm."}), OTHER_ADVICE)
    await chat.send([marked("My internet is down.")])
    system, reminder = ({"role": "system", "content": text} for text in ("Be kind.", "It is late."))
    messages = [system, user("My internet is down."), assistant(ADVICE), reminder, marked("And?"), reminder]
    await chat.send(messages)
    assert chat.last_prompt == messages
    assert [message["role"] for message in await chat.session.messages()] == ["user", "assistant"] * 2


async def test_with_new_history_the_gateway_remembers(chat):
    chat.script(ADVICE, OTHER_ADVICE)
    for text in ("My internet is down.", "What else?"):
        await chat.send([{"role": "system", "content": "Be kind."}, user(text)], headers={"X-History": "new"})
    assert texts(chat.last_prompt) == ["Be kind.", "My internet is down.", ADVICE, "What else?"]


async def test_any_text_survives(chat, stream):
    odd = "a\x00b \ud800 <|endoftext|> \u2028 data: [DONE]\n\n end"
    model = chat.script(odd)
    body = {"model": model.name, "messages": [user(odd)], "stream": stream}
    response = await chat.session.request("POST", "/v1/chat/completions", body)
    assert response.status_code == 200
    assert chat.last_prompt == [user(odd)]
    assert texts(await chat.session.messages()) == [odd, odd]


async def test_a_session_header_may_be_utf8(chat):
    name = f"{chat.session.id}-ü"
    body = json.dumps({"model": "default", "messages": [user("Hi")]})
    ok(
        await chat.session.http.post(
            "/v1/chat/completions", content=body, headers={"X-Session-Id": name.encode()}
        )
    )
    assert ok(await chat.session.http.get(f"/api/sessions/{name}"))["turn_count"] == 1


async def test_a_providers_own_role_goes_through_in_its_place(chat):
    messages = [user("Run it."), assistant("Running."), {"role": "ipython", "content": "42"}, user("Well?")]
    await chat.send(messages)
    assert chat.last_prompt == messages
