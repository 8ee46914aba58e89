import codecs
import io
import json

import pytest

from app.messages.model import Message
from app.transcripts.reader import entries_in
from app.transcripts.records import records_in
from app.transcripts.text import BadLine
from app.transcripts.turns import group_turns

CHAT = [{"role": "user", "content": "Où est 我的\u2028order?"}, {"role": "assistant", "content": "Here."}]


def as_lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def read(saved):
    return list(entries_in(records_in(io.BytesIO(saved if isinstance(saved, bytes) else saved.encode()))))


def messages(saved):
    return [entry.message for entry in read(saved)]


def places(saved):
    return [(entry.conversation, entry.position) for entry in read(saved)]


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(CHAT),
        json.dumps(CHAT, indent=2),
        json.dumps({"id": 1, "messages": CHAT}, indent="\t"),
        f'{{"messages": [\n{json.dumps(CHAT[0])},\n{json.dumps(CHAT[1])}\n]}}',
        as_lines(*CHAT),
        f"```json\n// saved by hand\n{json.dumps(CHAT, indent=2)}\n```",
        as_lines({"Messages": CHAT}),
        as_lines(*({"type": "event", "message": message} for message in CHAT)),
        "\n".join(json.dumps(message, indent=2) for message in CHAT),
        as_lines({"request": {"messages": CHAT[:1]}, "response": {"choices": [{"message": CHAT[1]}]}}),
        as_lines({"input": CHAT[0]["content"], "output": CHAT[1:]}),
        as_lines(
            {
                "conversations": [
                    {"from": "human", "value": CHAT[0]["content"]},
                    {"from": "gpt", "value": "Here."},
                ]
            }
        ),
        as_lines(*({**message, "role": f"{message['role'].upper()} "} for message in CHAT)),
        as_lines({"type": "human", "data": CHAT[0]}, {"type": "ai", "content": "Here."}),
    ],
)
def test_layouts(saved):
    assert messages(saved) == CHAT
    assert places(saved) == [(0, 0), (0, 1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, line_end):
    saved = f"\n{as_lines(CHAT[0])} \n{as_lines(CHAT[1])}".replace("\n", line_end).encode(encoding)
    assert [(entry.line, entry.message) for entry in read(saved)] == [(2, CHAT[0]), (4, CHAT[1])]


def test_files_that_were_joined_keep_their_marks():
    assert messages(b"".join(codecs.BOM_UTF8 + as_lines(message).encode() for message in CHAT)) == CHAT


@pytest.mark.parametrize(
    "saved",
    [
        as_lines(CHAT, CHAT),
        as_lines({"messages": CHAT}, {"messages": CHAT}),
        json.dumps([CHAT, CHAT], indent=1),
        json.dumps({"data": [{"messages": CHAT}, {"messages": CHAT}]}),
        json.dumps([{"type": "chat", "messages": CHAT}] * 2),
    ],
)
def test_several_conversations(saved):
    assert places(saved) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_session_id_separates_interleaved_lines():
    saved = as_lines(*({**message, "session_id": name} for message in CHAT for name in "ab"))
    assert places(saved) == [(0, 0), (1, 0), (0, 1), (1, 1)]


def test_an_export_is_one_conversation_and_a_branch_another():
    header = {"format": "antiecho.session", "version": 1, "turn_count": 3, "head_id": "b"}
    turns = [
        {"id": name, "turn_number": 1, "parent_id": parent, "input": CHAT[:1], "output": CHAT[1:]}
        for name, parent in (("a", None), ("b", "a"), ("c", "a"))
    ]
    assert [conversation for conversation, _ in places(as_lines(header, *turns))] == [0, 0, 0, 0, 1, 1]


def test_openai_messages_pass_untouched():
    saved = [
        {"x": 1, "content": [{"type": "text", "text": "a\x00\ud800"}], "role": "developer"},
        {"role": "assistant", "text": "aside", "tool_calls": [{"id": "c", "function": {"name": "f"}}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
    ]
    assert json.dumps([message.raw for message in messages(json.dumps(saved))]) == json.dumps(saved)


def test_anthropic_blocks_become_calls_and_results():
    use = {"type": "tool_use", "id": "t1", "name": "find", "input": {"q": "x"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "none"}]}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    saved = as_lines(
        {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, use]},
        {"role": "user", "content": [result, image]},
    )
    asked, answered, shown = messages(saved)
    assert (asked.text, asked.calls) == ("Looking.", [("t1", "find", '{"q":"x"}')])
    assert (answered.results[0].call_id, answered.text) == ("t1", "none")
    assert shown.raw["content"] == [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    assert places(saved) == [(0, 0), (0, 1), (0, 1)]


def test_sharegpt_calls_and_observations():
    call = {"from": "function_call", "value": '{"name": "find", "arguments": {"q": 1}}'}
    asked, answered = messages(json.dumps([call, {"from": "observation", "value": "none"}]))
    assert asked.calls == [("", "find", '{"q":1}')]
    assert answered == {"role": "tool", "content": "none"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"role": "user", "content": "cut', "Unterminated string"),
        (b'{"messages": [', "not valid JSON"),
        (b"plain words", "not a JSON object or list"),
        (b'{"rating": 5}', "no message"),
        (b'{"role": "wizard", "content": "x"}', "unknown `role`"),
        (b'{"role": "user", "content": "caf\xe9"}', "not valid UTF-8"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
    ],
)
@pytest.mark.parametrize("number", [1, 2])
def test_a_bad_line_is_named_and_the_rest_is_read(line, cause, number):
    lines = as_lines(*CHAT).encode().splitlines()
    lines.insert(number - 1, line)
    entries = read(b"\n".join(lines))
    bad = entries.pop(number - 1)
    assert (type(bad), bad.number) == (BadLine, number)
    assert cause in bad.cause
    assert [entry.message for entry in entries] == CHAT


def test_a_fault_in_a_document_is_named_by_its_line():
    (bad,) = read('[\n\n{"role": "user", "content": "a"},\n{"role": oops}\n]')
    assert str(bad).startswith("line 4: This is not valid JSON")


def test_json_lines_are_streamed():
    file = io.BytesIO(as_lines(*CHAT).encode() * 20_000)
    next(entries_in(records_in(file)))
    assert file.tell() < 200_000


def test_turns_are_one_reply_each():
    user, reply = CHAT
    thought, call = {"type": "reasoning"}, {"type": "function_call", "call_id": "c"}
    result = {"type": "function_call_output", "call_id": "c"}
    stream = [{"role": "system", "content": "s"}, user, thought, reply, call, result, reply, reply, user]
    assert list(group_turns(map(Message, stream))) == [
        ([user], [thought, reply, call]),
        ([result], [reply]),
        ([], [reply]),
        ([user], []),
    ]


def test_a_large_document_is_streamed(monkeypatch):
    monkeypatch.setattr("app.transcripts.records.LARGE_VALUE_CHARS", 1000)
    file = io.BytesIO(json.dumps({"data": [{"messages": CHAT}] * 3000}).encode())
    entries = entries_in(records_in(file))
    next(entries)
    assert file.tell() < 200_000
    assert [entry.conversation for entry in entries][-3:] == [2998, 2999, 2999]


def test_rows_are_sorted_on_disk_by_conversation_and_time(monkeypatch):
    monkeypatch.setattr("app.transcripts.sorting._BATCH_BYTES", 1000)
    rows = (f"{chat},2026-01-{day:02},bot,{chat}{day}" for day in range(20, 0, -1) for chat in "ab")
    texts = [message.text for message in messages("\n".join(["chat,date,sender,body", *rows]))]
    assert texts == [f"{chat}{day}" for chat in "ab" for day in range(1, 21)]
