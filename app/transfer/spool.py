"""Reads a source into a file at its own pace, so that a slow download holds no database connection."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from tempfile import TemporaryFile
from typing import IO

_CHUNK_BYTES = 256 * 1024


@asynccontextmanager
async def spooled(source: AsyncGenerator[bytes, None]) -> AsyncIterator[AsyncIterator[bytes]]:
    """Enters once the source has given its first bytes, and raises what it raises before that."""
    with TemporaryFile() as file:
        spool = _Spool(file, source)
        try:
            await spool.has_more()
            async with aclosing(spool.chunks()) as chunks:
                yield chunks
        finally:
            await spool.stop()


class _Spool:
    def __init__(self, file: IO[bytes], source: AsyncGenerator[bytes, None]) -> None:
        self._file = file
        self._written = self._read = 0
        self._changed = asyncio.Event()
        self._filling = asyncio.create_task(self._fill(source))
        self._filling.add_done_callback(lambda _: self._changed.set())

    async def has_more(self) -> bool:
        """The source's own timeouts bound this wait."""
        while self._read == self._written:
            if self._filling.done():
                self._filling.result()
                return False
            self._changed.clear()
            await self._changed.wait()
        return True

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        while await self.has_more():
            size = min(_CHUNK_BYTES, self._written - self._read)
            chunk = await asyncio.to_thread(os.pread, self._file.fileno(), size, self._read)
            self._read += len(chunk)
            yield chunk

    async def stop(self) -> None:
        self._filling.cancel()
        await asyncio.gather(self._filling, return_exceptions=True)

    async def _fill(self, source: AsyncGenerator[bytes, None]) -> None:
        async with aclosing(source):
            async for data in source:
                await asyncio.to_thread(self._append, data)
                self._written += len(data)
                self._changed.set()

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
