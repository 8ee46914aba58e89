"""`antiecho api`."""

import math
import os
import signal
import tempfile
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import DEFAULT_HOST, DEFAULT_PORT, Host, Port
from app.local.process import METRICS_VARIABLE

if TYPE_CHECKING:
    from fastapi import FastAPI

# Longer than clients and load balancers keep an idle connection, so the server is not first to close it.
_KEEP_ALIVE_SECONDS = 75
_PROCESS_HUNG_SECONDS = 60


def api(
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    processes: Annotated[int, typer.Option(min=1, help="API processes that share the port.")] = 1,
) -> None:
    """Run the HTTP API alone. SIGTERM lets requests and streams finish."""
    from app.local.process import StopRequests

    StopRequests()
    with ExitStack() as cleanup:
        if processes > 1 and not os.environ.get(METRICS_VARIABLE):
            folder = tempfile.TemporaryDirectory(prefix="antiecho-metrics-", ignore_cleanup_errors=True)
            os.environ[METRICS_VARIABLE] = cleanup.enter_context(folder)
        _listen(host, port, processes)


def _listen(host: str, port: int, processes: int) -> None:
    import uvicorn

    from app.cli.startup import start_up
    from app.local.address import Address
    from app.web.open_mode import check_bind

    settings = start_up(needs_urls=True)
    check_bind(settings, host)
    address = Address.free(host, port)
    uvicorn.run(
        f"{__name__}:create_app",
        factory=True,
        host=address.host,
        port=address.port,
        workers=processes,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.drain_seconds),
        timeout_worker_healthcheck=_PROCESS_HUNG_SECONDS,
    )


def create_app() -> "FastAPI":
    """Runs in each API process."""
    from app import server

    threading.Thread(target=_stop_with_parent, name="parent-watch", daemon=True).start()
    return server.create_app()


def _stop_with_parent() -> None:
    """Or the processes of a killed `api --processes N` would keep its port."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
