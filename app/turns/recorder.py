"""Records or opens a turn, once for each key."""

from functools import partial

from app.echo.middleware import ResponseDeduplicationMiddleware
from app.errors import InvalidRequest
from app.history.reader import History
from app.history.sessions import SessionRef
from app.messages import codec
from app.settings import Settings
from app.turns.completion import count_completed
from app.turns.previews import Previews
from app.turns.requests import Routing, TurnRequest
from app.turns.submission import Submission
from app.turns.view import TurnResult
from app.turns.waiting import IsAbandoned, MustWait, Waiter
from app.turns.writer import SessionWriter


class TurnRecorder:
    def __init__(
        self,
        settings: Settings,
        history: History,
        writer: SessionWriter,
        echoes: ResponseDeduplicationMiddleware,
        previews: Previews,
    ) -> None:
        self._settings = settings
        self._history = history
        self._writer = writer
        self._echoes = echoes
        self._previews = previews

    async def submit(
        self,
        ref: SessionRef,
        key: str | bytes,
        request: TurnRequest,
        is_abandoned: IsAbandoned | None = None,
        *,
        replays_context: bool = True,
        routing: Routing | None = None,
    ) -> TurnResult:
        """`key` is the caller's Idempotency-Key, or the stored digest of one."""
        database = self._history.database
        digests = await database.digests()
        content = request_content(request)
        wait_seconds = request.wait_seconds if request.on_busy == "wait" else 0
        waiter = Waiter(database, wait_seconds, self._settings.max_waiters_per_session, is_abandoned)
        submission = Submission(
            history=self._history,
            echoes=self._echoes,
            previews=self._previews,
            digests=digests,
            waiter=waiter,
            request=request,
            key_digest=key if isinstance(key, bytes) else digests.of(key),
            fingerprint=digests.of(content),
            size=len(content),
            replays_context=replays_context,
            routing=routing,
            check_count=partial(check_message_count, self._settings),
        )
        try:
            result = await self._write_when_free(ref, submission)
        finally:
            await waiter.leave()
        if result.replayed:
            await self._writer.count_replay(result.session)
        elif request.output is not None:
            count_completed(result.body)
        return result

    async def _write_when_free(self, ref: SessionRef, submission: Submission) -> TurnResult:
        while True:
            try:
                return await self._writer.write_planned(
                    ref, submission.plan, submission.key_digest, thread=submission.request.thread
                )
            except MustWait as busy:
                await submission.waiter.wait(busy.session)


def request_content(request: TurnRequest) -> bytes:
    """What a key stands for. Its digest is stored as the fingerprint, so it must never change."""
    parent = None if request.parent_id is None else str(request.parent_id)
    thread = [] if request.thread is None else [request.thread]
    return codec.canonical([request.input, request.output, parent, *thread])


def check_message_count(settings: Settings, count: int) -> None:
    if count > settings.max_messages_per_turn:
        raise InvalidRequest(
            f"A turn takes at most {settings.max_messages_per_turn} messages, and this one has {count}. "
            "Split it, or raise ANTIECHO_MAX_MESSAGES_PER_TURN."
        )
