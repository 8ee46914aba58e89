"""The OpenAI SDK through the gateway: only the base URL changes.

ANTIECHO_UPSTREAM_URL=https://api.openai.com/v1 ANTIECHO_UPSTREAM_API_KEY=... antiecho serve
pip install openai
python examples/gateway.py
"""

import os
from typing import Any
from uuid import uuid4

from openai import OpenAI

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
URL = os.environ.get("ANTIECHO_URL", "http://127.0.0.1:8000")

# The key is Antiecho's, and any text will do while the server has none.
with OpenAI(
    base_url=f"{URL}/api/sessions/example-{uuid4().hex[:8]}/v1",
    api_key=os.environ.get("ANTIECHO_API_KEY", "none"),
) as openai:
    messages: list[Any] = []
    for question in ["My internet is down.", "It is still down."]:
        messages.append({"role": "user", "content": question})
        response = openai.chat.completions.with_raw_response.create(model=MODEL, messages=messages)
        reply = response.parse().choices[0].message
        messages.append(reply)
        print(f"> {question}\n{reply.content} (drafts: {response.headers['X-Echo-Attempts']})")
