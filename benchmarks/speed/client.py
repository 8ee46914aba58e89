"""One session's requests, through a client that is light enough not to hide the server's cost."""

import io
import json
from collections.abc import Sequence
from time import perf_counter
from typing import Any
from uuid import uuid4

import aiohttp

from benchmarks.speed.corpus import Exchange, messages_of


class Session:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, session_id: str | None = None) -> None:
        self._http = http
        self.id = session_id or uuid4().hex
        self.url = f"{base_url}/api/sessions/{self.id}"

    async def post(self, path: str, body: Any) -> Any:
        headers = {"Idempotency-Key": uuid4().hex}
        async with self._http.post(self.url + path, json=body, headers=headers) as response:
            return await response.json()

    async def fill(self, turns: Sequence[Exchange]) -> None:
        lines = map(json.dumps, messages_of(turns))
        async with self._http.post(self.url + "/import", data=io.StringIO("\n".join(lines))) as response:
            await response.read()

    async def record(self, turn: Exchange) -> None:
        await self.post("/turns", {"input": turn[0], "output": turn[1]})

    async def context_without_recall(self, turn: Exchange) -> float:
        return await self._context_then_record(turn, {"recall_tokens": 0})

    async def context_with_recall(self, turn: Exchange) -> float:
        return await self._context_then_record(turn, {})

    async def open_and_complete(self, turn: Exchange) -> None:
        opened = await self.post("/turns", {"input": turn[0], "context": {}})
        await self.post(
            f"/turns/{opened['id']}/complete", {"lease_id": opened["lease_id"], "output": turn[1]}
        )

    async def _context_then_record(self, turn: Exchange, options: dict[str, int]) -> float:
        """Only the context is timed. The turn after it keeps the next one from being the same."""
        started = perf_counter()
        await self.post("/context", {"input": turn[0], **options})
        seconds = perf_counter() - started
        await self.record(turn)
        return seconds
