"""Runs the coding agents that `make test-clients` installs, each in an empty home, with no outside calls."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / ".clients/node_modules/.bin"
_SECONDS = 180

# The provider's entry in opencode's configuration. It knows the last two, and needs only their base URL.
OPENCODE_PROVIDERS = {
    "chat": ("compatible", {"npm": "@ai-sdk/openai-compatible"}),
    "responses": ("openai", {}),
    "messages": ("anthropic", {}),
}
_OPENCODE_OFFLINE = {
    "OPENCODE_DISABLE_AUTOUPDATE": "true",
    "OPENCODE_DISABLE_MODELS_FETCH": "true",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "true",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "true",
    "npm_config_offline": "true",  # at each start it installs its plugin package, with npm's library
}
_CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.apps = false
features.plugins = false
"""


def run_opencode(protocol, folder, url, model, task):
    """Returns what the agent said last."""
    name, provider = OPENCODE_PROVIDERS[protocol]
    options = {"baseURL": f"{url}/v1", "apiKey": "unused"}
    config = {
        "provider": {name: provider | {"options": options, "models": {model: {}}}},
        "model": f"{name}/{model}",
        "small_model": f"{name}/{model}",
        "share": "disabled",
    }
    env = _OPENCODE_OFFLINE | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    events = _run(folder, env, "opencode", "run", "--format", "json", task)
    return [event["part"]["text"] for event in events if event["type"] == "text"][-1]


def run_codex(folder, url, model, task):
    """Returns what the agent said last."""
    home = folder / "home/.codex"
    home.mkdir(parents=True)
    (home / "config.toml").write_text(f'openai_base_url = "{url}/v1"\nmodel = "{model}"{_CODEX_OFFLINE}')
    events = _run(
        folder, {"CODEX_API_KEY": "unused"}, "codex", "exec", "--json", "--skip-git-repo-check", task
    )
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    return [item["text"] for item in items if item["type"] == "agent_message"][-1]


def _run(folder, env, program, *arguments):
    """The events that the program printed. It works in `folder`/project."""
    if not (PROGRAMS / program).exists():
        pytest.fail(f"{program} is not installed. Run `make test-clients`.")
    for name in ("home", "project"):
        (folder / name).mkdir(exist_ok=True)
    result = subprocess.run(
        [PROGRAMS / program, *arguments],
        cwd=folder / "project",
        env={"PATH": os.environ["PATH"], "HOME": str(folder / "home")} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return [json.loads(line) for line in result.stdout.splitlines()]
