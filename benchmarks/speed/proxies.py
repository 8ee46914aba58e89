"""The gateway, with everything recorded and checked, beside two proxies that only forward."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from uuid import uuid4

import aiohttp
import psutil
from pydantic_core import to_json

from app.messages.model import Message, reply_text
from benchmarks.speed.free_model import script
from benchmarks.speed.results import Results
from benchmarks.speed.rig import Rig, serving, uvicorn_command
from benchmarks.speed.timing import side_by_side
from tests.support.servers import Api

_PEERS = Path(".peers").resolve()
_MODEL = "gpt-4.1"  # its window holds the longest run, so no proxy has to cut anything
_CHAT_TURNS = 10
_CLIENTS = 16
_RESULT_BYTES = 3000
_STREAMS, _STREAM_SECONDS, _START_SECONDS = 500, 10, 2
# Portkey has no option for its address, and would listen on all of them.
_ON_LOOPBACK = (
    "data:text/javascript,import{Server}from'net';const{listen}=Server.prototype;"
    "Server.prototype.listen=function(port,...rest){return listen.call(this,port,'127.0.0.1',rest.pop())}"
)


@dataclass
class Target:
    http: aiohttp.ClientSession
    server: Api
    headers: dict[str, str] = field(default_factory=dict)

    async def ask(self, session: str, messages: list[Any], reply: Any, stream: float | None = None) -> float:
        """Seconds to the first token. `stream` is how long a streamed reply takes."""
        fields = {"model": _MODEL, "messages": messages, "user": script(reply, stream or 0)}
        body = to_json(fields | ({} if stream is None else {"stream": True}))
        headers = self.headers | {"X-Session-Id": session, "Content-Type": "application/json"}
        url = f"{self.server.url}/v1/chat/completions"
        started, seconds = perf_counter(), 0.0
        async with self.http.post(url, data=aiohttp.BytesPayload(body), headers=headers) as response:
            async for line in response.content:
                if not seconds and (stream is None or _has_text(line)):
                    seconds = perf_counter() - started
                if line.startswith(b'data: {"error"'):
                    raise aiohttp.ClientPayloadError(line.decode())
        return seconds


def _has_text(line: bytes) -> bool:
    choices = json.loads(line[6:]).get("choices", []) if line.startswith(b"data: {") else []
    return any(choice["delta"].get("content") for choice in choices)


@asynccontextmanager
async def _targets(rig: Rig, *peers: str) -> AsyncIterator[dict[str, Target]]:
    """One process each. `direct` is the model itself."""
    with ExitStack() as running:
        start = partial(serving, rig.servers)
        model = running.enter_context(start("model", uvicorn_command("free_model"), "/readyz"))
        upstream = f"{model.url}/v1"
        targets = {"direct": Target(rig.http, model)}
        if "LiteLLM" in peers:
            config = rig.servers.folder / "litellm.yaml"
            route = {"model": f"openai/{_MODEL}", "api_base": upstream, "api_key": "unused"}
            config.write_text(json.dumps({"model_list": [{"model_name": _MODEL, "litellm_params": route}]}))
            command = [
                f"{_PEERS}/venv/bin/litellm",
                f"--config={config}",
                "--host=127.0.0.1",
                "--port={port}",
            ]
            key = f"sk-{uuid4().hex}"
            env = {"LITELLM_MASTER_KEY": key, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            server = running.enter_context(start("litellm", command, "/health/liveliness", **env))
            targets["LiteLLM"] = Target(rig.http, server, {"Authorization": f"Bearer {key}"})
        if "Portkey" in peers:
            program = f"{_PEERS}/node_modules/@portkey-ai/gateway/build/start-server.js"
            command = ["node", "--import", _ON_LOOPBACK, program, "--port={port}", "--headless"]
            headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": upstream}
            targets["Portkey"] = Target(
                rig.http, running.enter_context(start("portkey", command, "/")), headers
            )
        async with rig.api(ANTIECHO_UPSTREAM_URL=upstream) as api:
            yield targets | {"Antiecho": Target(rig.http, api)}


def _chat_calls(rig: Rig, count: int) -> list[tuple[str, list[Any], Any]]:
    """Each call's session, full history and reply, in chats of up to ten turns."""
    calls = []
    for number, (question, answer) in enumerate(rig.corpus.chat[:count]):
        if number % _CHAT_TURNS == 0:
            session, history = uuid4().hex, list[Any]()
        reply = {"role": "assistant", "content": reply_text(map(Message, answer))}
        calls.append((session, [*history, *question], reply))
        history = [*history, *question, reply]
    return calls


def _report_added(results: Results, measure: str, medians: dict[str, float]) -> None:
    added = {name: ms - medians["direct"] for name, ms in medians.items() if name != "direct"}
    _report(results, measure, added, "ms")


def _report(results: Results, measure: str, found: dict[str, float], unit: str) -> None:
    ours = found["Antiecho"]
    ratios = [f"{ours / value:.2f}× {name}'s" for name, value in found.items() if name != "Antiecho"]
    results.ratio(
        measure, ", ".join(ratios), ", ".join(f"{name} {value:.3g} {unit}" for name, value in found.items())
    )


async def chats(rig: Rig, results: Results) -> None:
    """Portkey's streams fail on Node 20, so it is timed on whole replies."""
    async with _targets(rig, "LiteLLM", "Portkey") as targets:

        async def ask(name: str, call: tuple[str, list[Any], Any]) -> float:
            return await targets[name].ask(*call, stream=None if name == "Portkey" else 0)

        found = await side_by_side({name: partial(ask, name) for name in targets}, _chat_calls(rig, 400))
    medians = {name: latency.median for name, latency in found.items()}
    _report_added(results, "Added before the first token, in chats of up to 10 turns", medians)


async def agent_runs(rig: Rig, results: Results) -> None:
    """Antiecho sees every step. The others keep no state, so they get only the steps that are timed."""
    output = rig.corpus.tool_output
    async with _targets(rig, "LiteLLM", "Portkey") as targets:
        for last, runs in ((100, 5), (1000, 1)):
            times: dict[str, list[float]] = {name: [] for name in targets}
            for _ in range(runs):
                session, history = uuid4().hex, list[Any]([{"role": "user", "content": "Find the bug."}])
                for step in range(1, last + 6):
                    function = {"name": "read", "arguments": json.dumps({"path": f"src/{uuid4().hex}.py"})}
                    call = {"id": f"call_{step}", "type": "function", "function": function}
                    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
                    for name in targets if step > last - 10 else ["Antiecho"]:
                        seconds = await targets[name].ask(session, history, reply)
                        if step > last - 5:
                            times[name].append(1000 * seconds)
                    result = f"{session} {step}\n" + "".join(islice(output, _RESULT_BYTES))
                    history += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
            medians = {name: median(samples) for name, samples in times.items()}
            _report_added(results, f"Added at step {last:,} of an agent run (3 KB results)", medians)


async def calls_a_second(rig: Rig, results: Results) -> None:
    calls = _chat_calls(rig, 6 * _CLIENTS * _CHAT_TURNS)
    all_chats = [calls[start : start + _CHAT_TURNS] for start in range(0, len(calls), _CHAT_TURNS)]

    async def talk(target: Target, chat: list[tuple[str, list[Any], Any]]) -> None:
        for call in chat:
            await target.ask(*call)

    async with _targets(rig, "LiteLLM", "Portkey") as targets, rig.workers(targets["Antiecho"].server):
        del targets["direct"]
        seconds = dict.fromkeys(targets, 0.0)
        for start in range(0, len(all_chats), _CLIENTS):
            for name, target in targets.items():
                started = perf_counter()
                await asyncio.gather(*(talk(target, chat) for chat in all_chats[start : start + _CLIENTS]))
                seconds[name] += (perf_counter() - started) * (start > 0)  # the first round warms up
            await rig.caught_up()  # or the worker would slow the next proxy
    rates = {name: (len(calls) - _CLIENTS * _CHAT_TURNS) / spent for name, spent in seconds.items()}
    _report(results, f"Calls a second, {_CLIENTS} clients, workers running", rates, "a second")


async def many_streams(rig: Rig, results: Results) -> None:
    calls = [(messages[-1:], reply) for _, messages, reply in _chat_calls(rig, 2 * _STREAMS)]

    async def start(target: Target, count: int, number: int) -> float:
        await asyncio.sleep(_START_SECONDS * number / count)
        return await target.ask(uuid4().hex, *calls[number % len(calls)], stream=_STREAM_SECONDS)

    async def median_first_token(name: str, target: Target, count: int) -> float:
        await asyncio.gather(*(target.ask(uuid4().hex, *call, stream=0) for call in calls[:_CLIENTS]))
        ends = await asyncio.gather(*(start(target, count, n) for n in range(count)), return_exceptions=True)
        served = [seconds for seconds in ends if isinstance(seconds, float)]
        memory = psutil.Process(target.server.pid).memory_info().rss / 1e6
        summary = f"first token after {median(served):.2f} s, {count - len(served)} failed, {memory:.0f} MB"
        results.note(f"{name} with {count:,} streams", summary)
        return median(served)

    async with _targets(rig, "LiteLLM") as targets:
        del targets["direct"]
        found = {name: await median_first_token(name, target, _STREAMS) for name, target in targets.items()}
        await median_first_token("Antiecho", targets["Antiecho"], 2 * _STREAMS)
    _report(results, f"Median first token of {_STREAMS} streams of 10 s, started within 2 s", found, "s")


async def large_results(rig: Rig, results: Results) -> None:
    call = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    opening = [{"role": "user", "content": "Read the log."}, {"role": "assistant", "tool_calls": [call]}]
    text = "".join(islice(rig.corpus.tool_output, 10_000_000))

    async def send(target: Target, size: int) -> float:
        session = uuid4().hex
        result = {"role": "tool", "tool_call_id": "call_1", "content": session + text[:size]}
        return await target.ask(session, [*opening, result], {"role": "assistant", "content": "It is fine."})

    async with _targets(rig) as targets:
        gateway = targets["Antiecho"]
        alone = median([await send(gateway, 100_000) for _ in range(15)])
        one = await send(gateway, len(text))
        six = asyncio.gather(*(send(gateway, len(text)) for _ in range(6)))
        await asyncio.sleep(0)  # this process encodes the six first, which is no time of the gateway's
        beside, memory = [], 0
        while not six.done():
            beside.append(await send(gateway, 100_000))
            memory = max(memory, psutil.Process(gateway.server.pid).memory_info().rss)
    results.note(
        "A tool result of 10 MB", f"{one:.1f} s; six at once {max(await six):.1f} s, {memory / 1e6:.0f} MB"
    )
    results.ratio(
        "A call of 100 KB beside those six",
        f"{median(beside) / alone:.1f}× its time alone, at worst {max(beside) / alone:.0f}×",
        f"{1000 * median(beside):.0f} ms against {1000 * alone:.0f} ms",
    )
