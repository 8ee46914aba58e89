from collections.abc import Mapping

from app.errors import Problem


class UpstreamProblem(Problem):
    """The model gave no usable reply."""

    status = 502


class UpstreamNotConfigured(UpstreamProblem):
    status = 503
    code = "upstream_not_configured"

    def __init__(self) -> None:
        super().__init__(
            "Antiecho has no model to call. Set ANTIECHO_UPSTREAM_URL to an OpenAI-compatible base URL, "
            "such as https://api.openai.com/v1, and restart it."
        )


class UpstreamUnreachable(UpstreamProblem):
    code = "upstream_unreachable"

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"The connection to the model's server failed ({type(cause).__name__}). "
            "Retry, and check ANTIECHO_UPSTREAM_URL if it keeps happening."
        )


class UpstreamTimedOut(UpstreamProblem):
    status = 504
    code = "upstream_timeout"

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"The model's server gave no answer for {seconds:g} seconds. "
            "Retry, or raise ANTIECHO_UPSTREAM_TIMEOUT_SECONDS."
        )


class UpstreamReplyCut(UpstreamProblem):
    code = "upstream_reply_cut"

    def __init__(self) -> None:
        super().__init__("The model's reply broke off before its end, and was not stored. Retry the request.")


class UpstreamReplyInvalid(UpstreamProblem):
    code = "upstream_reply_invalid"

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The reply of the model's server {fault}. "
            "Check that ANTIECHO_UPSTREAM_URL is an OpenAI-compatible base URL; most end in /v1."
        )


class UpstreamRefused(UpstreamProblem):
    """The upstream's own error. Its body may quote messages, so `detail` never does."""

    code = "upstream_error"

    def __init__(self, upstream_status: int, body: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(f"The model's server answered with an error (status {upstream_status}).")
        self.upstream_status = upstream_status
        self.body = body
        self.headers = headers
