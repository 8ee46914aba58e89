from app.errors import Problem
from app.storage.repositories.jobs import JobPostponed


class BranchMoved(JobPostponed):
    """The head left the branch while it was being read. Whoever was reading starts again."""

    def __init__(self) -> None:
        super().__init__(0)


class SummaryUnusable(Problem):
    status = 502
    code = "summary_unusable"

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The summary model's reply {fault}. Nothing was changed, and it will be asked again."
        )
