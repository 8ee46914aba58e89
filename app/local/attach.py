"""How a short command reaches the database, whether or not `serve` is running."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.errors import SetupError
from app.local.data_dir import WAIT_SECONDS, DataDir, UrlName, unset_urls, with_urls
from app.settings import ENV_PREFIX, Settings, load_settings


@contextmanager
def attached(data_dir: Path | None, *, needs_redis: bool = False) -> Iterator[Settings]:
    """A configured URL wins. An unset one reaches the folder's server, started for the block if need be."""
    settings = load_settings()
    wanted = [name for name in unset_urls(settings) if needs_redis or name == "database_url"]
    if not wanted:
        yield settings
        return
    deadline = time.monotonic() + WAIT_SECONDS
    with DataDir(data_dir or settings.data_dir) as folder:
        while not folder.try_claim(serving=False):
            serve = folder.running_serve()
            if serve is not None and serve.urls is not None:
                yield with_urls(settings, _pick(serve.urls, wanted, folder.path))
                return
            if time.monotonic() > deadline:
                raise folder.still_busy()
            time.sleep(0.1)
        if "database_url" in wanted and not folder.has_database():
            # In the wrong folder, the command would otherwise seem to work.
            print(f"Creating a new database in {folder.path}.", file=sys.stderr)
        with folder.running_servers(settings, wanted) as reachable:
            yield reachable


def _pick(urls: dict[UrlName, str], wanted: list[UrlName], folder: Path) -> dict[UrlName, str]:
    for name in wanted:
        if name not in urls:
            raise SetupError(
                f"The server on {folder} was started with {ENV_PREFIX}{name.upper()}. Set it here too."
            )
    return {name: urls[name] for name in wanted}
