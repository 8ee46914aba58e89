"""A data folder has one owner at a time: `serve`, or a short command. Its lock file says which."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Self, TypeAlias

import psutil
from pydantic import BaseModel, ValidationError

from app.errors import SetupError
from app.local.leftovers import kill_tagged
from app.local.postgres import Postgres
from app.local.server import EmbeddedServer
from app.local.valkey import Valkey
from app.settings import Settings, load_settings

UrlName: TypeAlias = Literal["database_url", "redis_url"]
WAIT_SECONDS = 120
_POSTGRES = "postgres"


class Owner(BaseModel):
    pid: int
    serving: bool
    # Of the embedded servers, once they are ready. A configured URL may hold a password, and is left out.
    urls: dict[UrlName, str] | None = None


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.servers: dict[UrlName, EmbeddedServer] = {}
        self._serving = False
        self._claimed = False
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "antiecho.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise SetupError(
                f"Can't use {self.path} as the data folder: {error.strerror}. Choose another with --data-dir."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._claimed:
            os.ftruncate(self._lock, 0)
        os.close(self._lock)

    def try_claim(self, *, serving: bool) -> bool:
        """The kernel drops the lock when its holder dies, so it is never stale."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if (user := os.fstat(self._lock).st_uid) != os.geteuid():
            raise SetupError(
                f"{self.path} belongs to user {user}. Run the command as that user, or chown -R the folder."
            )
        self._claimed, self._serving = True, serving
        self._announce(None)
        kill_tagged(self.path)
        return True

    def running_serve(self) -> Owner | None:
        try:
            owner = Owner.model_validate_json(os.pread(self._lock, 4096, 0))
        except ValidationError:
            return None
        return owner if owner.serving and psutil.pid_exists(owner.pid) else None

    def still_busy(self) -> SetupError:
        return SetupError(f"Another command has held {self.path} for {WAIT_SECONDS} s. Let it finish first.")

    @contextmanager
    def running_servers(self, settings: Settings, wanted: list[UrlName]) -> Iterator[Settings]:
        """Starts a server for each wanted URL, and migrates. Only for the folder's owner."""
        from app.storage.migrate import check_pgvector, migrate

        with ExitStack() as running:
            for name in wanted:
                server = self.servers[name] = self._server_for(name)
                running.callback(server.close)
                try:
                    server.start()
                except OSError as error:
                    raise SetupError(f"Can't start {server.name} in {server.folder}: {error}.") from None
            urls = {name: server.url for name, server in self.servers.items()}
            settings = settings.model_copy(update={str(name): url for name, url in urls.items()})
            if self._serving or "database_url" in urls:
                migrate(settings.required("database_url"))
            if "database_url" in urls:
                check_pgvector(settings)
            self._announce(urls)
            yield settings

    def _server_for(self, name: UrlName) -> EmbeddedServer:
        return Postgres(self.path / _POSTGRES) if name == "database_url" else Valkey(self.path / "valkey")

    def _announce(self, urls: dict[UrlName, str] | None) -> None:
        os.ftruncate(self._lock, 0)
        owner = Owner(pid=os.getpid(), serving=self._serving, urls=urls)
        os.pwrite(self._lock, owner.model_dump_json().encode(), 0)


def unset_urls(settings: Settings) -> list[UrlName]:
    names: list[UrlName] = ["database_url", "redis_url"]
    return [name for name in names if getattr(settings, name) is None]


@contextmanager
def attached(data_dir: Path | None) -> Iterator[Settings]:
    """A configured database wins. Otherwise it is the folder's, started for the block if need be."""
    settings = load_settings()
    if settings.database_url is not None:
        yield settings
        return
    deadline = time.monotonic() + WAIT_SECONDS
    with DataDir(data_dir or settings.data_dir) as folder:
        while not folder.try_claim(serving=False):
            serve = folder.running_serve()
            if serve is not None and serve.urls is not None:
                if "database_url" not in serve.urls:
                    raise SetupError(
                        f"The server on {folder.path} was started with ANTIECHO_DATABASE_URL. "
                        "Set it here too."
                    )
                yield settings.model_copy(update={"database_url": serve.urls["database_url"]})
                return
            if time.monotonic() > deadline:
                raise folder.still_busy()
            time.sleep(0.1)
        if not (folder.path / _POSTGRES).exists():
            # In the wrong folder, the command would otherwise seem to work.
            print(f"Creating a new database in {folder.path}.", file=sys.stderr)
        with folder.running_servers(settings, ["database_url"]) as reachable:
            yield reachable
