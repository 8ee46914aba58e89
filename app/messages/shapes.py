"""Temporary: see legacy.py."""

from typing import Any, TypeAlias

from app.messages.legacy import as_messages, fault_of, role_of
from app.messages.parts import Role

__all__ = ["Message", "Role", "as_messages", "fault_of", "role_of"]

Message: TypeAlias = Any  # a dict or a `Message`
