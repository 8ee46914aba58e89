"""The root of the exception tree. Each feature names its own errors below `Problem`."""

from typing import Any, ClassVar


class Problem(Exception):
    """A failure that the caller can understand. `detail` names the cause and the fix."""

    status: ClassVar[int]
    code: ClassVar[str]
    retry_after: int | None = None

    def __init__(self, detail: str, **fields: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.fields = fields


class InvalidRequest(Problem):
    status = 422
    code = "invalid_request"


class PayloadTooLarge(Problem):
    status = 413
    code = "payload_too_large"


class StorageUnavailable(Problem):
    status = 503
    code = "storage_unavailable"
    retry_after = 1


class SetupError(Exception):
    """The installation can't run as configured. Commands print it as one line and exit."""
