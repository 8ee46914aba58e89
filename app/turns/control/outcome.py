from typing_extensions import TypedDict


class Outcome(TypedDict):
    """Stored with its Idempotency-Key, where it outlives an erase. So it never quotes a message."""

    success: bool
    message: str


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
