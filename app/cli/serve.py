"""`antiecho serve`."""

from pathlib import Path
from typing import TYPE_CHECKING

from app.cli.options import DEFAULT_HOST, DEFAULT_PORT, DataDir, Host, Port

if TYPE_CHECKING:
    from app.local.address import Address

_BANNER = """
Antiecho is ready at {url}  (console: {url}/, API reference: {url}/docs)
Its data folder is {folder}. Ctrl-C stops it. Record a turn:

  curl {url}/api/sessions/hello/turns -H 'Idempotency-Key: first' -H 'Content-Type: application/json' \
-d '{{"input": "Where is my order?", "output": "It ships on Monday."}}'

Once you have created a key, add -H 'Authorization: Bearer KEY'.
"""


def serve(host: Host = DEFAULT_HOST, port: Port = DEFAULT_PORT, data_dir: DataDir = None) -> None:
    """Run the API, a worker and the scheduler, with their own Postgres and Redis unless URLs are set."""
    from app.cli.startup import start_up
    from app.local.stack import run_stack

    settings = start_up(needs_urls=False)
    if data_dir is not None:
        settings = settings.model_copy(update={"data_dir": data_dir})
    run_stack(settings, host, port, _announce)


def _announce(address: "Address", folder: Path) -> None:
    print(_BANNER.format(url=address.url, folder=folder), flush=True)
