from app.errors import Problem


class SummaryUnusable(Problem):
    status = 502
    code = "summary_unusable"

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The summary model's reply {fault}. Nothing was changed, and it will be asked again."
        )
