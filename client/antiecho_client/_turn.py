"""A turn from its opening to its end: the lease, its renewal, and what happens when the block is left."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, Unpack
from uuid import uuid4

from antiecho_client._encoding import given, key_header, output_fields
from antiecho_client._errors import AntiechoError, LeaseLost, TurnAlreadyCompleted, TurnErased, TurnNotFound
from antiecho_client._modes import Awaiting, Blocking, Stop, operation, run_blocking
from antiecho_client._wire import Call, Wire
from antiecho_client.types import (
    Context,
    Key,
    Message,
    Messages,
    OutputOptions,
    PromptOptions,
    TurnInfo,
    TurnOptions,
    Verdict,
)

# The lease is renewed, so it can be short. The wait outlasts it, so a redelivery takes over from a crash.
_LEASE_SECONDS = 30
_WAIT_SECONDS = 120
_RELEASE_SECONDS = 2
_NO_LONGER_HELD = (LeaseLost, TurnAlreadyCompleted, TurnErased, TurnNotFound)

_log = logging.getLogger("antiecho_client")


def submission(session_path: str, key: Key | None, fields: Mapping[str, Any]) -> Call:
    body = {"wait_seconds": _WAIT_SECONDS} | given(fields)
    return Call("POST", f"{session_path}/turns", body, key=key_header(key), wait_seconds=body["wait_seconds"])


class _Turn:
    def __init__(
        self, wire: Wire, session_path: str, input: Messages, key: Key | None, options: TurnOptions
    ) -> None:
        fields = {"lease_seconds": _LEASE_SECONDS} | given(options)
        prompt = {name: fields.pop(name) for name in PromptOptions.__annotations__ if name in fields}
        # Chosen here, so that a retry after a lost response is known as the holder.
        self._lease = {"lease_id": uuid4().hex}
        fields |= {"input": input, "context": prompt, "model": prompt.get("model"), **self._lease}
        self._wire = wire
        self._opening = submission(session_path, key, fields)
        self._renewal_seconds = fields["lease_seconds"] / 3
        self._stop_renewing: Stop | None = None
        self._opened: tuple[TurnInfo, Context] | None = None

    @property
    def info(self) -> TurnInfo:
        """The turn as the server last returned it."""
        return self._state[0]

    @property
    def context(self) -> Context:
        """The prompt with its token count and its report."""
        return self._state[1]

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def done(self) -> bool:
        """Whether the turn is completed. True from the start when its key was answered before."""
        return self.info["status"] == "COMPLETED"

    @property
    def messages(self) -> list[Any]:
        """The prompt for the model, within its budget. Typed loosely, so that any SDK takes it."""
        return self.context["messages"]

    @property
    def output(self) -> list[Message]:
        return self.info["output"]

    @property
    def text(self) -> str:
        """What the assistant said last in the output. Empty if it said nothing."""
        said = (_text_of(message) for message in reversed(self.output) if message.get("role") == "assistant")
        return next(filter(None, said), "")

    @property
    def echo(self) -> Verdict | None:
        """The verdict on the output, once the turn is done."""
        return self.info["echo"]

    @operation
    async def complete(self, output: Messages, **options: Unpack[OutputOptions]) -> None:
        """Stores the output. After `EchoRejected` the turn is still open, and takes another draft."""
        await self._end(self._wire, "complete", output_fields(output) | given(options))

    @operation
    async def fail(self, reason: str | None = None) -> None:
        """Frees the session and keeps the turn out of its history. The same key opens the turn again."""
        await self._end(self._wire, "fail", {"reason": reason})

    @property
    def _state(self) -> tuple[TurnInfo, Context]:
        if self._opened is None:
            raise RuntimeError("This turn is not open yet. Use it as `with session.turn(...) as turn:`.")
        return self._opened

    async def _enter(self) -> Self:
        if self._stop_renewing:
            raise RuntimeError("This turn is already open. Call `session.turn(...)` for each block.")
        info = await self._wire.json(self._opening)
        context = info.pop("context")
        self._opened = info, context
        if not self.done:
            self._stop_renewing = self._wire.io.every(self._renewal_seconds, self._renew)
        return self

    async def _leave(self, error: BaseException | None) -> None:
        if self._stop_renewing:
            self._let_go()
            # An exception's text may hold secrets, so only its type is stored.
            reason = type(error).__name__ if error else "The block ended without `complete`."
            await self._wire.io.despite_cancellation(self._release(reason))

    async def _release(self, reason: str) -> None:
        """Is brief and raises nothing, because the caller's own exception may be on its way."""
        wire = self._wire
        hurried = replace(wire, timeout=min(wire.timeout, _RELEASE_SECONDS))
        hurried = replace(hurried, retry_seconds=min(wire.retry_seconds, _RELEASE_SECONDS))
        try:
            await self._end(hurried, "fail", {"reason": reason})
        except _NO_LONGER_HELD:
            pass
        except AntiechoError as error:
            _log.warning("Turn %s stays open until its lease runs out: %s", self.id, error)

    async def _renew(self) -> bool:
        impatient = replace(self._wire, timeout=min(self._wire.timeout, max(self._renewal_seconds, 1)))
        try:
            await impatient.send(self._as_holder("heartbeat", {}))
        except _NO_LONGER_HELD:
            return False  # `complete` tells the caller
        except AntiechoError as error:
            _log.warning("The lease of turn %s was not renewed: %s", self.id, error)
        return True

    async def _end(self, wire: Wire, action: str, fields: Mapping[str, Any]) -> None:
        self._opened = await wire.json(self._as_holder(action, fields)), self.context
        self._let_go()

    def _let_go(self) -> None:
        if self._stop_renewing:
            self._stop_renewing()
            self._stop_renewing = None

    def _as_holder(self, action: str, fields: Mapping[str, Any]) -> Call:
        return Call("POST", f"{self._opening.path}/{self.id}/{action}", {**fields, **self._lease})


class Turn(_Turn, Blocking):
    """Opens on entering a `with` block, and fails if the block ends before `complete`."""

    def __enter__(self) -> Self:
        return run_blocking(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._leave(error))


class AsyncTurn(_Turn, Awaiting):
    """Opens on entering an `async with` block, and fails if the block ends before `complete`."""

    async def __aenter__(self) -> Self:
        return await self._enter()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._leave(error)


def _text_of(message: Message) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    spoken = (part for part in content if part.get("type") in ("text", "output_text", "refusal"))
    return "".join(part.get("text") or part.get("refusal") or "" for part in spoken)
