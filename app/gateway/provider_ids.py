"""Provider ids have an owner. Tenants share the server's account, so each may name only what it was given."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from app.errors import StorageUnavailable
from app.gateway.errors import ProviderIdNotFound
from app.gateway.protocols.ids import NamedIds, ids_in_reply, ids_in_request
from app.llm.client import UpstreamRequest
from app.messages import codec
from app.messages.parts import Json
from app.offload import run_sized
from app.storage.database import Database, unless_silent
from app.storage.repositories.provider_ids import IdRow, find_ids, save_ids
from app.storage.rows import TurnRow
from app.web.calls import Caller


class Mismatch(BaseModel):
    """How what the provider holds under an id differs from what the client got. It holds no text."""

    previous_id: str | None = None  # the reply that the provider does hold
    unsent_turns: int = 0  # that followed it, up to the id's own
    unanswered: list[Json] = []  # results for calls that the client never saw


class ProviderIds:
    """The ids of one call to a provider. `body` is the request's JSON."""

    def __init__(self, database: Database, caller: Caller, outgoing: UpstreamRequest, body: Any) -> None:
        self._database = database
        self._caller = caller
        self._body = body
        self._size = len(outgoing.content)
        self.shares_account = not (caller.is_open_mode or outgoing.has_own_key)

    async def require_owned(self) -> None:
        """Clients make up ids for their own items, so one that is only carried may also be nobody's."""
        if not self.shares_account:
            return
        named = await self._named()
        rows = await self._rows(named.referred | named.carried)
        owned = {name for name, row in rows if row.tenant == self._caller.tenant}
        if refused := named.referred.union(name for name, _ in rows) - owned:
            raise ProviderIdNotFound(min(refused))

    async def find(self, ids: Collection[str]) -> dict[str, IdRow]:
        """Those that are this tenant's."""
        return {name: row for name, row in await self._rows(ids) if row.tenant == self._caller.tenant}

    async def produced_by(self, reply: Any) -> set[str]:
        """What a reply only repeats from its request does not become the caller's."""
        if not (found := ids_in_reply(reply)):
            return found
        named = await self._named()
        return found - named.referred - named.carried

    async def claim(self, reply: Any) -> None:
        """For the JSON of a reply that belongs to no session."""
        await self.save(dict.fromkeys(await self.produced_by(reply)))

    async def save(
        self,
        mismatches: Mapping[str, Mismatch | None],
        session_id: str | None = None,
        turn: TurnRow | None = None,
        *,
        replaces: bool = False,
    ) -> None:
        async def write() -> None:
            digests = await self._database.digests()
            rows = {
                digests.of(name): codec.encode(dict(mismatch)) if mismatch else None
                for name, mismatch in mismatches.items()
            }
            await save_ids(self._database, self._caller.tenant, session_id, turn, rows, replaces=replaces)

        if mismatches:
            self._require_confirmed()
            await unless_silent(self._database, write())

    async def _named(self) -> NamedIds:
        return await run_sized(self._size, lambda: ids_in_request(self._body))

    async def _rows(self, ids: Collection[str]) -> list[tuple[str, IdRow]]:
        async def read() -> list[tuple[str, IdRow]]:
            digests = await self._database.digests()
            names = await run_sized(self._size, lambda: {digests.of(name): name for name in ids})
            return [(names[row.digest], row) for row in await find_ids(self._database, names)]

        if not ids:
            return []
        self._require_confirmed()
        return await unless_silent(self._database, read())

    def _require_confirmed(self) -> None:
        if not self._caller.is_confirmed:
            raise StorageUnavailable("The database is not available, so ids can't be checked. Retry later.")
