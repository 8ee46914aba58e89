from app.errors import InvalidRequest, Problem


class TurnNotOnBranch(Problem):
    status = 409
    code = "turn_not_on_branch"

    def __init__(self) -> None:
        super().__init__(
            "That turn is on another branch or thread. Switch to its branch with POST …/head first, "
            "and name the turns of one thread at a time."
        )


class ToolNotFound(Problem):
    status = 404
    code = "tool_not_found"

    def __init__(self) -> None:
        super().__init__("There is no tool of that name. GET /api/tools lists them.")


class TurnNotReadable(Problem):
    status = 404
    code = "turn_not_found"

    def __init__(self) -> None:
        super().__init__(
            "There is no such turn, or it is ignored, forgotten or on another branch. "
            "search_context and list_context give the ids of turns."
        )


class OffsetPastTheEnd(InvalidRequest):
    def __init__(self, total_chars: int) -> None:
        super().__init__(f"The offset is past the end of this turn, which has {total_chars} characters.")
