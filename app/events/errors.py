from app.errors import Problem


class EventNotFound(Problem):
    status = 404
    code = "event_not_found"

    def __init__(self) -> None:
        super().__init__("There is no such event. Take an id from GET /api/events.")


class AllowanceNotFound(Problem):
    status = 404
    code = "allowance_not_found"

    def __init__(self) -> None:
        super().__init__("There is no such allowance, or it was taken back. GET /api/allowed lists them.")


class WebhookRefused(Problem):
    status = 502
    code = "webhook_refused"
