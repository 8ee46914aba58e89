"""A client as the documentation asks for one: it retries with the same key until it has an answer."""

import asyncio
from time import monotonic

import httpx2

_PATIENCE_SECONDS = 240
_ATTEMPT_SECONDS = 20
_PASSING_CONFLICTS = ("session_busy", "turn_in_progress")


class WrongAnswer(Exception):
    pass


class RetryingClient:
    def __init__(self, urls, api_key, ledger, random):
        self._ledger = ledger
        self._random = random
        headers = {"Authorization": f"Bearer {api_key}"}
        self._apis = [
            httpx2.AsyncClient(
                base_url=url, headers=headers, timeout=_ATTEMPT_SECONDS, trust_env=False, verify=False
            )
            for url in urls
        ]

    async def send(self, method, path, expected, key=None, **options):
        """Each attempt goes to either API process. A status outside `expected` is a wrong answer."""
        headers = {} if key is None else {"Idempotency-Key": key}
        deadline, pause = monotonic() + _PATIENCE_SECONDS, 0.02
        while monotonic() < deadline:
            try:
                response = await self._random.choice(self._apis).request(
                    method, path, headers=headers, **options
                )
            except httpx2.TransportError:
                response = None
            if response is not None and not _asks_for_a_retry(response):
                if response.status_code not in expected:
                    raise WrongAnswer(f"{method} {path}: {response.status_code} {response.text[:300]}")
                return response
            self._ledger.retries += 1
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
        raise WrongAnswer(f"{method} {path}: no answer in {_PATIENCE_SECONDS} s")

    async def aclose(self):
        for api in self._apis:
            await api.aclose()


def _asks_for_a_retry(response):
    status = response.status_code
    return status == 503 or (status == 409 and response.json()["code"] in _PASSING_CONFLICTS)
