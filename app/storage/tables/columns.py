"""Short forms for the column declarations that the tables share."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

SQLModel.metadata.naming_convention = {
    "pk": "%(table_name)s_pkey",
    "fk": "%(table_name)s_%(column_0_name)s_fkey",
}

Timestamp = sa.DateTime(timezone=True)


def column(kind: Any, *, null: bool = False, default: str | None = None, primary: bool = False) -> Any:
    server_default = None if default is None else sa.text(default)
    return Field(sa_column=sa.Column(kind, nullable=null, server_default=server_default, primary_key=primary))


def identity(*, primary: bool = True) -> Any:
    return Field(sa_column=sa.Column(sa.BigInteger, sa.Identity(), nullable=False, primary_key=primary))


def conversation_reference(*, primary: bool = False) -> Any:
    return Field(
        sa_column=sa.Column(
            sa.BigInteger, sa.ForeignKey("conversations.id"), nullable=False, primary_key=primary
        )
    )
