"""Decides which chunks of a streamed draft the client gets at once, and which wait for the verdict."""

from collections.abc import Callable

from app.messages.text import text_of
from app.upstream.chunks import Assembly, Json, choice_of, chunks_of, delta_of

StillTracks = Callable[[str], bool]

_REASONING = ("reasoning_content", "reasoning")


class Outlet:
    """What has been sent can't be taken back, so a later draft continues it, and all of that is stored."""

    def __init__(self, send: Callable[[Json], None]) -> None:
        self._send = send
        self._sent: list[Json] = []
        self._still_tracks: StillTracks | None = None
        self._is_closed = False
        self._is_flowing = False
        self._continues = False
        self.held: list[Json] = []
        self.has_sent_text = False

    def start_draft(self, still_tracks: StillTracks | None) -> None:
        """With None, all of the draft is held."""
        self.held = []
        self._still_tracks = still_tracks
        self._continues = bool(self._sent)
        self._is_closed = still_tracks is None or self._continues
        self._is_flowing = False

    def take(self, chunk: Json) -> None:
        self.held.append(chunk)
        delta = delta_of(chunk)
        if delta.get("tool_calls") or delta.get("function_call") or choice_of(chunk).get("finish_reason"):
            self._is_closed = True
        if self._is_closed or self._still_tracks is None:
            return
        if text := text_of(delta | {"role": "assistant"}):
            self._is_flowing = self._is_flowing or not self._still_tracks(text)
            self.has_sent_text = self._is_flowing
        if self._is_flowing or self._holds_only_reasoning():
            for ready in self.held:
                self._send(ready)
            self._sent += self.held
            self.held = []

    def as_delivered(self, draft: Json) -> Json:
        """The completion that the client will have, once it gets what is held."""
        if not self._continues and self.held:
            return draft
        self.held = chunks_of(draft)
        if not self._continues:
            return draft
        whole = Assembly()
        for chunk in self._sent:
            whole.add(chunk)
        said = text_of(choice_of(whole.completion())["message"]).strip()
        delta = delta_of(self.held[0])
        del delta["role"]
        if said and isinstance(text := delta.get("content"), str):
            delta["content"] = "" if text.strip() in ("", said) else f"\n\n{text}"
        for chunk in self.held:
            chunk["id"] = whole.envelope.get("id")
            whole.add(chunk)
        return whole.completion()

    def _holds_only_reasoning(self) -> bool:
        """Plain reasoning is no echo. Signed blocks wait, because two drafts' blocks can't be joined."""
        if not any(delta_of(self.held[-1]).get(name) for name in _REASONING) or len(self.held) > 4:
            return False
        fields = {name for chunk in self.held for name, value in delta_of(chunk).items() if value}
        return fields <= {"role", *_REASONING}
