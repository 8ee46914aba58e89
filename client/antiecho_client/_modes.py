"""One implementation for the sync and the async client.

Every rule is written once, as a coroutine that waits only through an `Io`. `BlockingIo` blocks instead of
suspending, so on it such a coroutine runs to its end in one step, with no event loop.
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

import httpx2

P = ParamSpec("P")
T = TypeVar("T")
Steps = Coroutine[Any, Any, T]
Stop = Callable[[], object]
_Opened = tuple[httpx2.AsyncClient, AsyncGenerator[httpx2.AsyncClient, None]]

# Uncapped: turns that wait in line must not use up the connections that the turn ahead needs to finish.
LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)


def run_blocking(steps: Steps[T]) -> T:
    try:
        steps.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    steps.close()
    raise RuntimeError("A blocking call tried to wait for an event loop.")


class BlockingIo:
    def __init__(self, http: httpx2.Client) -> None:
        self._http = http

    async def http(self) -> httpx2.Client:
        return self._http

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        return self._http.send(request)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def despite_cancellation(self, steps: Steps[None]) -> None:
        await steps

    def every(self, seconds: float, step: Callable[[], Steps[bool]]) -> Stop:
        """Repeats `step` in the background while it returns true."""
        stopped = threading.Event()

        def repeat() -> None:
            while not stopped.wait(seconds) and run_blocking(step()):
                pass

        threading.Thread(target=repeat, name="antiecho-lease", daemon=True).start()
        return stopped.set


class AsyncIo:
    """A connection belongs to the event loop that opened it, so each loop gets an HTTP client of its own."""

    def __init__(self, given: httpx2.AsyncClient | None) -> None:
        self._given = given
        self._by_loop: dict[asyncio.AbstractEventLoop, _Opened] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly

    async def http(self) -> httpx2.AsyncClient:
        if self._given:
            return self._given
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [each for each in list(self._by_loop) if each.is_closed()]:
                self._by_loop.pop(closed, None)
            lifetime = self._lifetime(loop)
            self._by_loop[loop] = await anext(lifetime), lifetime
        return self._by_loop[loop][0]

    async def close(self) -> None:
        """Other loops close theirs once it is dropped."""
        opened = self._by_loop.get(asyncio.get_running_loop())
        self._by_loop.clear()
        if opened:
            await opened[1].aclose()

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[httpx2.AsyncClient, None]:
        """A generator, because `asyncio.run` closes those before it closes its loop."""
        http = httpx2.AsyncClient(limits=LIMITS)
        try:
            yield http
        finally:
            if loop in self._by_loop and self._by_loop[loop][0] is http:
                del self._by_loop[loop]
            await http.aclose()

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        return await (await self.http()).send(request)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def despite_cancellation(self, steps: Steps[None]) -> None:
        await asyncio.shield(self._start(steps))

    def every(self, seconds: float, step: Callable[[], Steps[bool]]) -> Stop:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                if not await step():
                    return

        return self._start(repeat()).cancel

    def _start(self, steps: Steps[None]) -> asyncio.Task[None]:
        task = asyncio.create_task(steps)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


Io = BlockingIo | AsyncIo


class Blocking:
    """Marks a class whose operations return their results."""


class Awaiting:
    """Marks a class whose operations are awaited."""


class operation(Generic[P, T]):
    """Makes a coroutine method a plain one on `Blocking` classes, for callers and type checkers alike."""

    def __init__(self, method: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        @wraps(method)
        def blocking(instance: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return run_blocking(method(instance, *args, **kwargs))

        self._awaiting = method
        self._blocking = blocking

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Steps[T]]: ...
    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        method = self._blocking if issubclass(owner, Blocking) else self._awaiting
        return method if instance is None else MethodType(method, instance)
