"""Temporary: see legacy.py."""

from app.messages.legacy import has_signed_reasoning, is_reasoning_item, without_reasoning

__all__ = ["has_signed_reasoning", "is_reasoning_item", "without_reasoning"]
