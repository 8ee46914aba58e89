"""Puts the web application together."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from app.api import admin, context, control, monitoring, sessions, transfer, turns
from app.console import routes as console
from app.gateway import routes as gateway
from app.logs import configure_logging
from app.services import Services
from app.settings import load_settings
from app.web.install import install
from app.web.responses import handle_problems

# Routes are tried in this order, so the busiest come first.
_FRONT_DOORS = (
    turns,
    context,
    gateway,
    sessions,
    control,
    transfer,
    admin,
    monitoring,
    console,
)


def create_app() -> FastAPI:
    settings = load_settings()
    configure_logging(settings)
    services = Services(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await services.warm_up()
        _quieten_the_collector()
        yield
        await services.close()

    app = FastAPI(
        title="Antiecho",
        summary="Turns recorded once, echoes caught, prompts that fit.",
        version=version("antiecho"),
        lifespan=lifespan,
        redirect_slashes=False,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # they would hold users' text
    )
    app.state.services = services
    handle_problems(app)
    install(app, services)
    for module in _FRONT_DOORS:
        app.include_router(module.router)
    return app


def _quieten_the_collector() -> None:
    """By default it runs several times in each request, and now and then walks all that was imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
