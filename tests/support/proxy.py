"""A TCP proxy on loopback, before a server of the test's own, that can fail as networks do."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit


class Proxy:
    """`async with Proxy.before_postgres(url) as proxy:` and then connect to `proxy.url`."""

    def __init__(self, connect, url_at):
        self._connect, self._url_at = connect, url_at
        self._links = set()
        self._swallowed = set()
        self._half_closed = set()
        self._new_ones = "pass"
        self.delay = 0
        self.connect_delay = 0

    @classmethod
    def before_redis(cls, url):
        socket = urlsplit(url).path
        return cls(lambda: asyncio.open_unix_connection(socket), lambda port: f"redis://127.0.0.1:{port}")

    @classmethod
    def before_postgres(cls, url):
        parts = urlsplit(url)
        options = {name: values[0] for name, values in parse_qs(parts.query).items()}
        socket = f"{options['host']}/.s.PGSQL.{options.get('port', 5432)}"
        user = parts.netloc.rpartition("@")[0] or options.get("user", "postgres")
        return cls(
            lambda: asyncio.open_unix_connection(socket),
            lambda port: f"postgresql://{user}@127.0.0.1:{port}{parts.path}?sslmode=disable",
        )

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, "127.0.0.1", 0)
        self.url = self._url_at(self._server.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.refuse()
        await asyncio.gather(*self._links, return_exceptions=True)

    def refuse(self):
        self._new_ones = "refuse"
        for link in self._links:
            link.cancel()

    def swallow(self, *, new_ones=True):
        """Connections stay open, and nothing arrives."""
        self._swallowed |= self._links
        self._new_ones = "swallow" if new_ones else "pass"

    def heal(self):
        """New connections work again. Swallowed ones are reset."""
        self._new_ones = "pass"
        for link in self._swallowed:
            link.cancel()

    def reap(self):
        """The server learns at last which clients have given up on their swallowed connections."""
        for link in self._swallowed & self._half_closed:
            link.cancel()

    async def _link(self, reader, writer):
        link, writers = asyncio.current_task(), [writer]
        self._links.add(link)
        if self._new_ones == "swallow":
            self._swallowed.add(link)
        try:
            with suppress(OSError, asyncio.CancelledError):
                if self._new_ones != "refuse":
                    await asyncio.sleep(self.connect_delay)
                    far_reader, far_writer = await self._connect()
                    writers.append(far_writer)
                    await asyncio.gather(
                        self._pump_client(link, reader, far_writer), self._pump(link, far_reader, writer)
                    )
        finally:
            for each in writers:
                each.close()
            for links in (self._links, self._swallowed, self._half_closed):
                links.discard(link)

    async def _pump_client(self, link, reader, writer):
        await self._pump(link, reader, writer)
        self._half_closed.add(link)

    async def _pump(self, link, reader, writer):
        with suppress(OSError, RuntimeError):  # uvloop raises the second for a closed socket
            while data := await reader.read(65536):
                if self.delay:
                    await asyncio.sleep(self.delay)
                if link not in self._swallowed:
                    writer.write(data)
                    await writer.drain()
        if link not in self._swallowed:
            writer.close()
