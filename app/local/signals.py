"""Turns a request to stop into an exception, so that every `with` block cleans up."""

import signal
from types import FrameType


class StopRequests:
    """The first signal raises SystemExit. Later ones are only counted, so the clean-up can finish."""

    def __init__(self, *, exit_code: int | None = 0) -> None:
        """With no `exit_code`, exits as a shell reports a signal."""
        self.count = 0
        self._exit_code = exit_code
        signal.signal(signal.SIGINT, self._receive)
        signal.signal(signal.SIGTERM, self._receive)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, self._receive)

    def _receive(self, number: int, _: FrameType | None) -> None:
        self.count += 1
        if self.count == 1:
            raise SystemExit(128 + number if self._exit_code is None else self._exit_code)
