from app.errors import Problem


class NothingToUndo(Problem):
    status = 409
    code = "nothing_to_undo"

    def __init__(self) -> None:
        super().__init__("This session has no forget to undo: none hid a turn, or all are undone already.")


class ForgetErased(Problem):
    status = 410
    code = "turn_erased"

    def __init__(self) -> None:
        super().__init__(
            "The last forget can't be undone: its window has passed, or the session was erased. "
            "The policy's `forget_undo_seconds` sets the window."
        )


class JobNotFound(Problem):
    status = 404
    code = "job_not_found"

    def __init__(self) -> None:
        super().__init__("There is no cleanup job with this id. POST /api/admin/cleanup starts one.")
