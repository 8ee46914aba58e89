"""Temporary: see legacy.py."""

from app.messages.text import cut_middle, one_line

__all__ = ["cut_middle", "one_line"]
