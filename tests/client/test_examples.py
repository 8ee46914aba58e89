import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest
from agents import set_tracing_disabled

from tests.support.upstream import Reply, call

EXAMPLES = Path(__file__).parents[2] / "examples"
REPLY = "Please restart your router and wait two minutes before you try again."


@pytest.fixture
def load(api, upstream, monkeypatch):
    def load(name, model, url=api.url):
        settings = {"ANTIECHO_URL": url, "MODEL": model.name, "OPENAI_BASE_URL": upstream.url}
        for variable, value in (settings | {"OPENAI_API_KEY": "none"}).items():
            monkeypatch.setenv(variable, value)
        return runpy.run_path(str(EXAMPLES / name))

    return load


def test_the_webhook_bot_answers_redeliveries_alike(load, upstream):
    model = upstream.model("It ships today.", "A second answer.")
    example = load("webhook_bot.py", model)
    event = {"id": "evt-1", "user": uuid4().hex, "text": "Where is order 12?"}

    with (
        example["openai"],
        ThreadingHTTPServer(("127.0.0.1", 0), example["Webhook"]) as bot,
        httpx2.Client(base_url=f"http://127.0.0.1:{bot.server_port}", timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(3) as threads,
    ):
        threading.Thread(target=bot.serve_forever, args=[0.02], daemon=True).start()
        replies = list(threads.map(lambda _: http.post("/", json=event).json(), range(4)))
        bot.shutdown()

    assert replies == [{"text": "It ships today."}] * 4
    assert len(model.requests) == 1


def test_the_gateway_example_shows_a_regenerated_echo(load, upstream, api, capsys):
    load("gateway.py", upstream.model(REPLY, REPLY, "I will send a technician."), api.url)
    assert capsys.readouterr().out.endswith("I will send a technician. (drafts: 2)\n")


async def test_the_agent_remembers_its_tool_result(load, upstream, capsys):
    set_tracing_disabled(True)
    model = upstream.model(Reply(calls=[call("track_order", number=12)]), "It left on Monday.", "Lyon.")
    await load("agents_sdk.py", model)["main"]()

    assert capsys.readouterr().out.endswith("> Which depot was that?\nLyon.\n")
    assert "left the Lyon depot" in str(model.requests[-1]["messages"])
