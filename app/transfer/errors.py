from app.errors import InvalidRequest, Problem
from app.transcripts.text import BadLine


class LineInvalid(InvalidRequest):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"Nothing was imported. Fix {BadLine(line, cause)}", line=line)


class NothingToImport(InvalidRequest):
    def __init__(self) -> None:
        super().__init__(
            "The body holds no user or assistant message. Send an export or a chat transcript as the body "
            "itself, such as with `curl --data-binary @FILE`."
        )


class SessionNotEmpty(Problem):
    status = 409
    code = "session_not_empty"

    def __init__(self) -> None:
        super().__init__(
            "An export brings its own tree, and this session has turns already. "
            "Import it under a new session id, or erase this session first."
        )
