from app.errors import Problem


class SessionNotFound(Problem):
    status = 404
    code = "session_not_found"

    def __init__(self) -> None:
        super().__init__("There is no session with this id. A session exists from its first write.")


class TurnNotFound(Problem):
    status = 404
    code = "turn_not_found"

    def __init__(self) -> None:
        super().__init__("This session has no turn with that id. List them with GET …/turns?branch=all.")


class TurnErased(Problem):
    status = 410
    code = "turn_erased"

    def __init__(self) -> None:
        super().__init__("That turn was forgotten or erased. Use a new Idempotency-Key for a new turn.")


class TurnNotCompleted(Problem):
    status = 409
    code = "turn_not_completed"

    def __init__(self) -> None:
        super().__init__("That turn is open or has failed, so it is on no branch. Name a completed turn.")


class ThreadNotFound(Problem):
    status = 404
    code = "thread_not_found"

    def __init__(self) -> None:
        super().__init__("This session has no thread with that id. List them with GET …/threads.")


class UserNotFound(Problem):
    status = 404
    code = "user_not_found"

    def __init__(self) -> None:
        super().__init__("No turn has this user id. A turn gets one from `user_id`, or from X-User-Id.")
