"""Temporary: see legacy.py."""

from app.messages.families import DEFAULT_MODEL, ModelFamily, family_of

__all__ = ["DEFAULT_MODEL", "ModelFamily", "family_of"]
