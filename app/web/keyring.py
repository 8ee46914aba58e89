"""This process's copy of the API keys, so that a known key costs no database round trip."""

import asyncio
from time import monotonic

from app.errors import StorageUnavailable
from app.storage import api_keys
from app.storage.api_keys import KeyCounts, KeyInfo
from app.storage.database import Database
from app.storage.outage import unless_silent

_RELOAD_AFTER_SECONDS = 1
_TRUSTED_SECONDS = 4
_TRUSTED_IN_OUTAGE_SECONDS = 600
_SHORTEST_GAP_SECONDS = 0.05  # a flood of wrong keys shares one query per gap


class Keyring:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys: dict[bytes, KeyInfo] = {}
        self._counts: KeyCounts | None = None
        self._read_at = float("-inf")
        self._admitted_at: dict[int, float] = {}
        self._reload: asyncio.Task[StorageUnavailable | None] | None = None
        self.has_had_keys = False
        """Never goes back, even if the table is emptied or restored from an older backup."""

    def find(self, key: bytes) -> KeyInfo | None:
        return self._keys.get(api_keys.digest_of(key))

    def note_admitted(self, key: KeyInfo) -> None:
        self._admitted_at[key.id] = self._read_at

    def admitted_lately(self, key: bytes) -> bool:
        """Whether this key, or in open mode anyone, was let in shortly before an outage."""
        known = self.find(key)
        checked_at = (
            self._admitted_at.get(known.id) if known else None if self.has_had_keys else self._read_at
        )
        return checked_at is not None and monotonic() - checked_at < _TRUSTED_IN_OUTAGE_SECONDS

    def refresh_soon(self) -> None:
        if monotonic() - self._read_at > _RELOAD_AFTER_SECONDS:
            self._reloading()

    async def keep_fresh(self) -> None:
        """Under steady traffic the copy is renewed in the background, and no request waits."""
        await self.catch_up(_TRUSTED_SECONDS)
        self.refresh_soon()

    async def catch_up(self, max_age: float = 0) -> None:
        """Returns once the copy holds every change that is older than `max_age` now."""
        wanted = monotonic() - max_age
        while self._read_at < wanted:
            if failure := await asyncio.shield(self._reloading()):
                raise StorageUnavailable(failure.detail)

    def _reloading(self) -> asyncio.Task[StorageUnavailable | None]:
        if self._reload is None or self._reload.done():
            self._reload = asyncio.create_task(self._read())
        return self._reload

    async def _read(self) -> StorageUnavailable | None:
        """Returns its failure, since there may be no one waiting to be told."""
        await asyncio.sleep(max(0, self._read_at + _SHORTEST_GAP_SECONDS - monotonic()))
        started = monotonic()
        try:
            counts = await unless_silent(self._database, api_keys.count_keys(self._database))
            if counts != self._counts:
                self._keys = await unless_silent(self._database, api_keys.active_keys(self._database))
        except StorageUnavailable as failure:
            return failure
        self.has_had_keys |= counts.created > 0 or bool(self._keys)
        self._counts, self._read_at = counts, started
        return None
