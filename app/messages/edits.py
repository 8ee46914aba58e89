"""Temporary: see legacy.py."""

from app.messages.dialects.responses import BLANK_SCREENSHOT
from app.messages.legacy import (
    as_one_line,
    as_user_message,
    shortened,
    takes_text,
    with_note,
    with_short_arguments,
    without_images,
    without_text,
)

__all__ = [
    "BLANK_SCREENSHOT",
    "as_one_line",
    "as_user_message",
    "shortened",
    "takes_text",
    "with_note",
    "with_short_arguments",
    "without_images",
    "without_text",
]
