"""Temporary: see legacy.py."""

from app.messages.legacy import answered_call_id, calls_of
from app.messages.parts import ToolCall

__all__ = ["ToolCall", "answered_call_id", "calls_of"]
