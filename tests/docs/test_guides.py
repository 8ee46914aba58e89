"""Runs each guide's shell blocks, and expects the text blocks that follow them, in which … is any text."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from app.local.process import Child, wait_until
from app.storage.migrate import migrate
from tests.deployment.compose import ROOT
from tests.support.servers import START_SECONDS, clean_env, free_port, require_program
from tests.support.upstream import Reply, call

_BLOCK = re.compile(r"^```(sh|text)\n(.*?)^```", re.M | re.S)
_SET_UP = re.compile(r"^(?:pip install .*|.*make run|python examples/webhook_bot.py)$", re.M)
_END_OF_BLOCK = "-- end of block --"


@pytest.fixture(scope="module")
def server(servers, env):
    """In place of `make run`. The guides change their tenant's policy, so it has a database of its own."""
    url = servers.create_database()
    migrate(url)
    api = servers.api(env | servers.env(url))
    yield api
    api.kill()


@pytest.fixture
def reader_env(upstream):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return clean_env(PATH=path, OPENAI_API_KEY="none", OPENAI_BASE_URL=upstream.url, NO_PROXY="127.0.0.1")


def follow(guide, env, addresses):
    require_program("curl")
    text = (ROOT / "docs/guides" / guide).read_text("utf-8")
    for port, url in addresses.items():
        text = text.replace(f"http://127.0.0.1:{port}", url)
    commands, expected = [], {}
    for language, block in _BLOCK.findall(text):
        if language == "sh":
            commands.append(_SET_UP.sub("", block))
        else:
            expected[len(commands) - 1] = block.strip()
    script = f"\necho '{_END_OF_BLOCK}'\n".join(commands)
    result = subprocess.run(
        ["bash", "-ec", script], cwd=ROOT, env=env, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    printed = result.stdout.split(_END_OF_BLOCK)
    assert expected
    for number, block in expected.items():
        pattern = ".*".join(r"\s*".join(map(re.escape, part.split("\n"))) for part in block.split("…"))
        assert re.fullmatch(pattern, printed[number].strip(), re.S), printed[number]


def test_the_support_bot(server, upstream, reader_env, tmp_path):
    model, port = (
        upstream.model("Order 12 left our depot today.", "It should reach you on Friday."),
        free_port(),
    )
    env = reader_env | {"ANTIECHO_URL": server.url, "MODEL": model.name, "PORT": str(port)}
    bot = Child("bot", [sys.executable, "-u", ROOT / "examples/webhook_bot.py"], env, tmp_path / "bot.log")
    bot.start()
    try:
        assert wait_until(lambda: "Listening" in bot.log(), START_SECONDS), bot.log()
        follow("support-bot.md", env, {8000: server.url, 9000: f"http://127.0.0.1:{port}"})
    finally:
        bot.kill()
    assert [len(request["messages"]) for request in model.requests] == [2, 4]


def test_the_coding_agent(server, upstream, reader_env):
    model = upstream.model(lambda _: Reply(calls=[call("run_tests")]))
    follow("coding-agent.md", reader_env | {"MODEL": model.name}, {8000: server.url})
    assert len(model.requests) == 8 + 2 + 3


def test_the_false_alarm(server, reader_env):
    follow("false-alarm.md", reader_env, {8000: server.url})
