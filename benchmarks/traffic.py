"""Replays recorded traffic through a running gateway, and names each call that it changed.

`unharmed` plays real requests and replies of many providers. `observe` plays agents' runs twice,
with `X-Mode: observe` and with `X-On-Echo: flag`, and compares the verdicts.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx2

from app.storage.migrate import migrate
from benchmarks import data
from benchmarks.playback import Playback, Recording
from tests.support.servers import Servers
from tests.support.wire import difference, request_difference, stream_events

ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
RUN_FILES = ("support_runs.jsonl", "tool_runs.jsonl", "coding_runs.jsonl")
OBSERVE, FLAG = {"X-Mode": "observe"}, {"X-On-Echo": "flag"}

Json = dict[str, Any]


class Gateway:
    """A running gateway, and the provider behind it."""

    def __init__(self, http: httpx2.Client, provider: Playback) -> None:
        self.http = http
        self.provider = provider

    def play(self, call: Json, headers: dict[str, str]) -> tuple[httpx2.Response | None, str | None]:
        """Sends one recorded call. Returns the reply, and how the call was harmed, if it was."""
        recording = Recording(call["status"], call["content_type"], call["response"].encode())
        received = self.provider.play(recording)
        headers = headers | {"Content-Type": "application/json"}
        try:
            reply = self.http.post(
                ROUTES[call["protocol"]], content=json.dumps(call["request"]), headers=headers
            )
        except httpx2.TransportError as error:
            return None, f"the connection failed: {error!r}"
        if len(received) != 1:
            return reply, f"the provider got {len(received)} requests, and the client {_outcome(reply)}"
        if changed := request_difference(call["request"], json.loads(received[0])):
            return reply, f"request: {changed}"
        return reply, _reply_harm(recording, reply)


def _reply_harm(recording: Recording, reply: httpx2.Response) -> str | None:
    if reply.status_code != recording.status:
        return f"the provider sent {recording.status}, and the client got {_outcome(reply)}"
    media_type = recording.content_type.split(";")[0]
    if (got := reply.headers.get("content-type", "").split(";")[0]) != media_type:
        return f"the provider sent {media_type}, and the client got {got}"
    if reply.content == recording.body:
        return None
    if media_type == "text/event-stream":
        changed = difference(stream_events(recording.body.decode()), stream_events(reply.text), "events")
    else:
        try:
            changed = difference(json.loads(recording.body), reply.json(), "body")
        except ValueError:
            changed = difference(recording.body.decode(), reply.text, "body")
    return changed and f"reply: {changed}"


def _outcome(reply: httpx2.Response) -> str:
    text = re.sub(r"\s+", " ", reply.text)[:200]
    return f"{reply.status_code} {text}" if reply.is_error else str(reply.status_code)


def measure_unharmed(gateway: Gateway, rows: list[Json], protocols: list[str]) -> None:
    calls: Counter[str] = Counter()
    unharmed: Counter[str] = Counter()
    for row in rows:
        session = {"X-Session-Id": uuid4().hex}
        for number, call in enumerate(row["calls"], 1):
            if (protocol := call["protocol"]) in protocols:
                _, harm = gateway.play(call, session)
                calls[protocol] += 1
                unharmed[protocol] += harm is None
                if harm:
                    print(f"{row['id']}, call {number} ({call['host']}): {harm}", flush=True)
    print("\n| Protocol | Calls | Unharmed | Share |\n|---|---|---|---|")
    for protocol, count in calls.items():
        print(f"| {protocol} | {count:,} | {unharmed[protocol]:,} | {unharmed[protocol] / count:.1%} |")


def calls_of(run: Json) -> Iterator[Json]:
    """One call for each assistant message, as a client that sends its full history makes it."""
    messages = run["messages"]
    if messages[0]["role"] == "assistant":  # recorded without its task, and no provider takes an empty prompt
        messages = [{"role": "user", "content": "Fix the bug."}, *messages]
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            completion = {"id": f"chatcmpl-{index}", "object": "chat.completion", "choices": [choice]}
            yield {
                "protocol": "chat",
                "request": {"model": "gpt-4o", "messages": messages[:index]},
                "status": 200,
                "content_type": "application/json",
                "response": json.dumps(completion),
            }


def replay_run(gateway: Gateway, run: Json, mode: dict[str, str]) -> list[tuple[str | None, Json | None]]:
    """Each call's harm, and the verdict that is stored with its turn."""
    session_id = uuid4().hex
    played = [gateway.play(call, mode | {"X-Session-Id": session_id}) for call in calls_of(run)]
    return [(harm, _stored_verdict(gateway, session_id, reply)) for reply, harm in played]


def _stored_verdict(gateway: Gateway, session_id: str, reply: httpx2.Response | None) -> Json | None:
    if reply is None or "x-turn-id" not in reply.headers:
        return None
    turn = gateway.http.get(f"/api/sessions/{session_id}/turns/{reply.headers['x-turn-id']}")
    verdict = turn.raise_for_status().json()["echo"]
    return verdict and {field: verdict[field] for field in ("is_echo", "kind", "excused")}


def measure_observe(gateway: Gateway, folder: Path, every: int) -> None:
    table = ["\n| Runs | Calls | Unchanged | Same verdict | Echoes reported |", "|---|---|---|---|---|"]
    for name in RUN_FILES:
        runs = data.read_rows(folder, name)[::every]
        found: Counter[str] = Counter()
        for run in runs:
            both = zip(replay_run(gateway, run, OBSERVE), replay_run(gateway, run, FLAG), strict=True)
            for number, ((harm, observed), (_, flagged)) in enumerate(both, 1):
                same = observed is not None and observed == flagged
                is_echo = observed is not None and observed["is_echo"]
                found.update(calls=1, unchanged=harm is None, same=same, echoes=is_echo)
                if harm:
                    print(f"{run['id']}, call {number}: {harm}", flush=True)
                if not same:
                    print(f"{run['id']}, call {number}: observe {observed}, flag {flagged}", flush=True)
        counts = " | ".join(f"{found[key]:,}" for key in ("calls", "unchanged", "same", "echoes"))
        table.append(f"| {len(runs)} of {name} | {counts} |")
    print("\n".join(table))


@contextmanager
def running_gateway() -> Iterator[Gateway]:
    with Servers() as servers, Playback() as provider:
        database_url = servers.create_database()
        migrate(database_url)
        env = servers.env(
            database_url, ANTIECHO_UPSTREAM_URL=f"{provider.url}/v1", ANTIECHO_ANTHROPIC_URL=provider.url
        )
        limits = httpx2.Limits(keepalive_expiry=2)
        with httpx2.Client(
            base_url=servers.api(env).url, timeout=120, limits=limits, trust_env=False
        ) as http:
            yield Gateway(http, provider)


def main() -> None:
    parser = data.parser(__doc__)
    parser.add_argument("--measure", choices=("unharmed", "observe"), default="unharmed")
    parser.add_argument("--protocol", choices=ROUTES, nargs="+", default=list(ROUTES), help="for unharmed")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth row")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be 1 or more")
    with running_gateway() as gateway:
        if options.measure == "observe":
            measure_observe(gateway, options.data, options.every)
        else:
            rows = data.read_rows(options.data, "recorded_traffic.jsonl")[:: options.every]
            measure_unharmed(gateway, rows, options.protocol)


if __name__ == "__main__":
    main()
