"""A client as the documentation asks for one: it retries the same request until it has an answer."""

import asyncio
import json
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

import aiohttp

_PATIENCE_SECONDS = 240
_ATTEMPT_SECONDS = 20
_PASSING_CONFLICTS = ("session_busy", "turn_in_progress")


class WrongAnswer(Exception):
    pass


class Answer(NamedTuple):
    status: int
    headers: Mapping
    text: str

    def json(self):
        return json.loads(self.text)


class RetryingClient:
    """`waiting` holds a future for each request that has no final answer yet."""

    def __init__(self, urls, api_key, ledger, random):
        self.urls = urls
        self.waiting = set()
        self._ledger = ledger
        self._random = random
        self._http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {api_key}"}, timeout=aiohttp.ClientTimeout(_ATTEMPT_SECONDS)
        )

    async def send(self, method, path, expected, key=None, **options):
        """A status outside `expected` is a wrong answer."""
        headers = {} if key is None else {"Idempotency-Key": key}

        async def attempt():
            answer = await self.request(method, path, headers=headers, **options)
            if answer is None or _asks_for_a_retry(answer):
                return None
            if answer.status not in expected:
                raise WrongAnswer(f"{method} {path}: {answer.status} {answer.text[:300]}")
            return answer

        return await self.retried(attempt, f"{method} {path}")

    async def retried(self, attempt, name):
        """The first result of `attempt` that is not None."""
        deadline, pause = monotonic() + _PATIENCE_SECONDS, 0.02
        ended = asyncio.get_running_loop().create_future()
        self.waiting.add(ended)
        try:
            while monotonic() < deadline:
                if (result := await attempt()) is not None:
                    return result
                self._ledger.retries += 1
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)
        finally:
            self.waiting.remove(ended)
            ended.set_result(None)
        raise WrongAnswer(f"{name}: no answer in {_PATIENCE_SECONDS} s")

    async def request(self, method, path, url=None, **options):
        """One attempt, at either API process unless `url` names one. None if the connection failed."""
        try:
            url = (url or self._random.choice(self.urls)) + path
            async with self._http.request(method, url, **options) as response:
                return Answer(response.status, response.headers, await response.text())
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def aclose(self):
        await self._http.close()


def _asks_for_a_retry(answer):
    return answer.status == 503 or (answer.status == 409 and answer.json()["code"] in _PASSING_CONFLICTS)
