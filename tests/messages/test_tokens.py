import base64
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.context.limits import overhead_tokens
from app.context.schemas import ContextRequest
from app.messages.dialects.tools import response_format_text, tools_text
from app.messages.families import family_of
from app.messages.images import size_of_data_url
from app.messages.model import Message
from app.messages.tokens import count_messages, count_text
from app.messages.vocabulary import encoding_for
from app.storage.repositories.images import take_images
from tests.context.samples import filler, picture, png_url, user


def count(raws, *model):
    return count_messages([Message(raw) for raw in raws], *model)


def test_any_text_is_counted_as_text():
    assert count_text("<|endoftext|>") > 1
    assert count_text("\x00\ud800") > 0
    assert count_text(" " * 1_000_000) > 1000


def test_counting_in_slices_changes_nothing():
    text = filler(1, 20_000)
    assert count_text(text) == len(encoding_for("o200k_base").encode(text))


def test_a_message_costs_its_text_its_framing_and_its_name():
    assert count([user("Hello there")]) == 6
    assert count([user("Hello there") | {"name": "bob"}]) == 8


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-4o-mini", (10, 10), 8500),
        ("gpt-4.1-mini", (1024, 1024), 1659),
    ],
)
def test_images_are_counted_by_size_and_model_also_once_stored(model, size, tokens):
    message = picture("", size=size)
    assert count([message], model) == count_messages(take_images([Message(message)])[0], model) == 4 + tokens


def test_an_image_of_unknown_size_counts_as_the_largest():
    def image(**fields):
        return [
            user([{"type": "image_url", "image_url": {"url": "https://example.test/a#size=1x1", **fields}}])
        ]

    assert (count(image()), count(image(detail="low"))) == (4 + 1445, 4 + 85)


@pytest.mark.parametrize(
    "header",
    [
        b"GIF89a" + struct.pack("<HH", 300, 200),
        b"\xff\xd8\xff\xe0\x00\x05abc\xff\xc2\x00\x11\x08" + struct.pack(">HH", 200, 300),
        b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + (299).to_bytes(3, "little") + (199).to_bytes(3, "little"),
        b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + (299 | 199 << 14).to_bytes(4, "little"),
        b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", 300, 200),
    ],
)
def test_image_headers_give_their_size(header):
    assert size_of_data_url("data:image/x;base64," + base64.b64encode(header).decode()) == (300, 200)


@pytest.mark.parametrize("url", ["data:,", "data:x;base64,é", png_url(0, 0), png_url(5, 5)[:40]])
def test_a_broken_image_has_no_size(url):
    assert size_of_data_url(url) is None


def test_a_model_with_an_unknown_tokenizer_gets_a_margin():
    assert family_of("openai/gpt-4o-2024-08-06").exact and family_of("ft:gpt-4o-mini:acme::x1").exact
    assert not family_of("claude-x").exact
    assert count_text(filler(1, 100), "claude-x") > 1.2 * count_text(filler(1, 100))


def test_tools_are_written_as_the_model_sees_them():
    unit = {"enum": ["c", "f"], "description": "The unit"}
    schema = {"properties": {"city": {"type": "string"}, "unit": unit}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "description": "Looks", "parameters": schema}}
    assert tools_text([tool], terse=True) == (
        "namespace functions {\n\n// Looks\ntype weather = (_: {\ncity: string,\n// The unit\n"
        'unit?: "c" | "f",\n}) => any;\n\n} // namespace functions'
    )


def test_a_response_format_keeps_a_field_that_is_named_like_a_keyword():
    schema = {"properties": {"required": {"type": "boolean"}}, "required": ["required"]}
    text = response_format_text({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}})
    assert text.endswith('{"properties":{"required":{"type":"boolean"}}}')


_KEYS = st.sampled_from(
    [
        "type",
        "function",
        "name",
        "parameters",
        "properties",
        "items",
        "$ref",
        "$defs",
        "enum",
        "anyOf",
        "schema",
    ]
)
_JSON = st.recursive(
    st.sampled_from([None, 1, "function", "#/$defs/items", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=4),
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(_KEYS, _JSON))
def test_any_schema_can_be_counted(schema):
    tools = [schema, {"name": "f", "parameters": schema}]
    request = ContextRequest(tools=tools, tool_choice=schema, response_format=schema)
    assert overhead_tokens(request, family_of("gpt-4o")) > 10


def test_a_text_that_outgrows_every_window_is_estimated_a_little_too_high():
    text = "".join(f"{n}: the parcel left depot {n % 97}. " for n in range(170_000))
    exact = count_text(text[:3_000_000]) + count_text(text[3_000_000:])
    assert exact < count_text(text) < 1.07 * exact
