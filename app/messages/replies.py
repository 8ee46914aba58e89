"""Temporary: see legacy.py."""

from app.messages.legacy import as_resent, is_empty_reply

__all__ = ["as_resent", "is_empty_reply"]
