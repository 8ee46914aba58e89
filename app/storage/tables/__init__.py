"""The declared schema. A test holds the migrations to it."""

from sqlmodel import SQLModel

from app.storage.tables import access, events, forgetting, jobs, memory, resending, sessions, turns

metadata = SQLModel.metadata

__all__ = ["access", "events", "forgetting", "jobs", "memory", "metadata", "resending", "sessions", "turns"]
