from app.errors import Problem


class BudgetTooSmall(Problem):
    status = 422
    code = "budget_too_small"

    def __init__(self, required_tokens: int, max_tokens: int, attachment_tokens: int = 0) -> None:
        self.attachment_tokens = attachment_tokens
        remedy = "Raise it, or shorten them."
        if attachment_tokens:
            remedy = (
                f"The input's images and files take {attachment_tokens} of them, and are never removed. "
                "Raise max_tokens, or send fewer or smaller ones."
            )
        super().__init__(
            f"The system prompt, the tools and the least that can be left of the newest input take "
            f"{required_tokens} tokens, but max_tokens is {max_tokens}. {remedy}",
            required_tokens=required_tokens,
        )


class HeadKeepsMoving(Problem):
    status = 409
    code = "session_busy"
    retry_after = 1

    def __init__(self) -> None:
        super().__init__("The session kept switching branches while its context was read. Retry in a moment.")
