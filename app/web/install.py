"""Puts what every route shares around the application."""

from typing import Any

from fastapi import FastAPI

from app.services import Services
from app.web.auth import Authentication, Keyring, is_public
from app.web.body_limit import BodyLimit
from app.web.observation import Observation
from app.web.rate_limit import RateLimit

_BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "A key from `antiecho keys create`. None is needed until the first one exists.",
}


def install(app: FastAPI, services: Services) -> None:
    """A request meets these in the reverse order."""
    settings = services.settings
    app.add_middleware(BodyLimit, settings)
    if settings.rate_limit_per_minute is not None:
        app.add_middleware(RateLimit, services.redis, settings.rate_limit_per_minute)
    app.add_middleware(Authentication, Keyring(services.database))
    app.add_middleware(Observation)
    _declare_bearer_keys(app)


def _declare_bearer_keys(app: FastAPI) -> None:
    """In the document only: a security dependency on each route would cost time and check nothing."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document.setdefault("components", {})["securitySchemes"] = {"bearer": _BEARER}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if is_public(path) else [{"bearer": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
