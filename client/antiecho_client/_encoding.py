"""Python values as they travel: bodies, path segments and idempotency keys."""

import json
import re
import sys
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any
from urllib.parse import quote
from uuid import UUID, uuid4

from antiecho_client.types import Key, Messages

# Printable ASCII that the server neither trims nor unquotes.
_HEADER_SAFE = re.compile(r'(?![ "])[ -~]{1,255}(?<! )')


def json_body(fields: Mapping[str, Any]) -> bytes:
    text = json.dumps(given(fields), ensure_ascii=False, separators=(",", ":"), default=_as_json)
    return json_bytes(text)


def json_bytes(text: str) -> bytes:
    # A lone surrogate has no UTF-8 form, and Python's escape for it is also JSON's.
    return text.encode("utf-8", "backslashreplace")


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def output_fields(output: Messages) -> dict[str, Any]:
    """A whole response of OpenAI's SDK also brings its usage and its model."""
    if output is None:
        raise TypeError("The output is None. Pass the model's text, its message or its whole response.")
    reply = _as_json(output) if hasattr(output, "model_dump") else output
    if not isinstance(reply, Mapping) or reply.get("object") not in ("chat.completion", "response"):
        return {"output": reply}
    messages = reply["output"] if reply["object"] == "response" else reply["choices"][0]["message"]
    return {"output": messages, "usage": reply.get("usage"), "model": reply.get("model") or None}


def path_segment(name: str) -> str:
    """Refuses what would make the URL name another route. The server checks the rest."""
    text = str(name)
    if name is None or text in ("", ".", "..") or "/" in text:
        raise ValueError(f"An id can't be empty, '.' or '..', or hold '/', but got {name!r}.")
    return quote(text, safe="", errors="surrogatepass")


def key_header(key: Key | None) -> str:
    """A key that no header can carry goes as its hash. Stored keys depend on this, so it must not change."""
    if key is None:
        return uuid4().hex
    text = str(key)
    if not text:
        raise ValueError("The key is empty. Pass the event's id, or None to have a key made.")
    if _HEADER_SAFE.fullmatch(text):
        return text
    return "sha256:" + sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def _as_json(value: Any) -> Any:
    langchain = sys.modules.get("langchain_core.messages")
    if langchain and isinstance(value, langchain.BaseMessage):
        return langchain.convert_to_openai_messages(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True, by_alias=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"A {type(value).__name__} can't be sent as JSON. Pass text, dicts or pydantic models.")
