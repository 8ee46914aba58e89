"""Temporary: see legacy.py."""

from app.messages.images import Size, size_of_data_url

__all__ = ["Size", "size_of_data_url"]
