"""How a short command runs its queries."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from app.storage.database import Database

T = TypeVar("T")


def with_database(data_dir: Path | None, work: Callable[["Database"], Awaitable[T]]) -> T:
    from app.local.data_dir import attached
    from app.storage.database import run_once

    with attached(data_dir) as settings:
        return run_once(settings, work)
