"""Gives an endpoint its arguments. FastAPI would study the signature anew for each request."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, get_args

from fastapi import Request, params
from pydantic import TypeAdapter, ValidationError

from app.errors import InvalidRequest, describe_invalid
from app.web.calls import KeyHeader, Reading, Writing, key_header_of, reading_call, writing_call

_FROM_THE_REQUEST: tuple[tuple[Any, Callable[[Request], Any]], ...] = (
    (Request, lambda request: request),
    (Reading, reading_call),
    (Writing, writing_call),
    (KeyHeader, key_header_of),
)


class Binding:
    """For an endpoint with a JSON body, path and query parameters, and types from `_FROM_THE_REQUEST`."""

    def __init__(self, endpoint: Callable[..., Any], path_names: Collection[str], body_name: str) -> None:
        self._readers: dict[str, Callable[[Request], Any]] = {}
        self._validators: dict[str, TypeAdapter[Any]] = {}
        self._body_name = body_name
        for name, parameter in inspect.signature(endpoint).parameters.items():
            if name == body_name or name in path_names or _is_in_query(parameter):
                self._validators[name] = TypeAdapter(parameter.annotation)
            else:
                self._readers[name] = _reader_for(parameter)

    def arguments(self, request: Request, body: Any) -> dict[str, Any]:
        arguments = {name: read(request) for name, read in self._readers.items()}
        errors = []
        given = {**request.query_params, **request.path_params}
        for name, validator in self._validators.items():
            is_body = name == self._body_name
            try:
                arguments[name] = validator.validate_python(body if is_body else given.get(name))
            except ValidationError as invalid:
                place = "body" if is_body else name
                errors += [{**error, "loc": (place, *error["loc"])} for error in invalid.errors()]
        if errors:
            raise InvalidRequest(describe_invalid(errors))
        return arguments


def _is_in_query(parameter: inspect.Parameter) -> bool:
    return any(isinstance(note, params.Query) for note in get_args(parameter.annotation))


def _reader_for(parameter: inspect.Parameter) -> Callable[[Request], Any]:
    for annotation, read in _FROM_THE_REQUEST:
        if parameter.annotation == annotation:
            return read
    raise TypeError(f"A route with a JSON body can't take `{parameter}`. Add its type to {__name__}.")
