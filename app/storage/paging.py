"""Lists are paged by a cursor, which carries the position of the last item."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from app.errors import InvalidRequest

T = TypeVar("T")

EPOCH = datetime.fromtimestamp(0, UTC)

_BEYOND_ALL = 2**63 - 1
_MICROSECOND = timedelta(microseconds=1)


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, pattern=r"^[0-9]{1,18}$", description="The `next` of the page before.")
    order: Literal["asc", "desc"] = Field("asc", description="`asc` is oldest first.")

    @property
    def bound(self) -> int:
        """The argument that `sql` needs."""
        if self.after is not None:
            if not self.after.isdecimal():
                raise _foreign_cursor()
            return int(self.after)
        return 0 if self.order == "asc" else _BEYOND_ALL

    def sql(self, column: str, parameter: str) -> str:
        """The last condition of a query and what follows it. One row more than a page is read."""
        comparison = ">" if self.order == "asc" else "<"
        return (
            f"{column} {comparison} {parameter}::bigint ORDER BY {column} {self.order} LIMIT {self.limit + 1}"
        )

    def page_of_list(self, items: Sequence[T]) -> Page[T]:
        positions = (
            range(self.bound + 1, len(items) + 1)
            if self.order == "asc"
            else range(min(self.bound - 1, len(items)), 0, -1)
        )
        return self.page([items[position - 1] for position in positions[: self.limit]], positions)

    def page(self, items: Sequence[T], positions: Sequence[int | str]) -> Page[T]:
        has_more = len(positions) > self.limit
        return {
            "items": list(items[: self.limit]),
            "next": str(positions[self.limit - 1]) if has_more else None,
        }


class SortedPaging(Paging):
    """For a list that is sorted by a value which rows may share. Its cursor holds the value and the id."""

    after: str | None = Field(
        None,
        pattern=r"^([0-9]{1,18}(\.[0-9]{1,20})?(e-?[0-9]{1,3})?_)?[0-9]{1,18}$",
        description="The `next` of the page before.",
    )

    def by_number(self, column: str, id_column: str, first_parameter: int) -> tuple[str, list[Any]]:
        """The last condition of a query and what follows it, and their arguments."""
        tail = f"ORDER BY {column} {self.order}, {id_column} {self.order} LIMIT {self.limit + 1}"
        if self.after is None:
            return f"true {tail}", []
        value, _, row_id = self.after.rpartition("_")
        if not value:
            raise _foreign_cursor()
        comparison = ">" if self.order == "asc" else "<"
        bounds = f"(${first_parameter}, ${first_parameter + 1})"
        return f"({column}, {id_column}) {comparison} {bounds} {tail}", [float(value), int(row_id)]

    def by_time(self, column: str, id_column: str, first_parameter: int) -> tuple[str, list[Any]]:
        sql, bounds = self.by_number(column, id_column, first_parameter)
        if self.after is not None:
            bounds[0] = time_at(self.after.partition("_")[0])
        return sql, bounds


def conditions_of(filters: dict[str, Any]) -> tuple[str, list[Any]]:
    """Each key is a condition with `{}` for its value. Those of None are left out of the query."""
    given = {condition: value for condition, value in filters.items() if value is not None}
    return " AND ".join(sql.format(f"${number}") for number, sql in enumerate(given, 1)), list(given.values())


def cursor_of(value: float | datetime, row_id: int) -> str:
    return f"{position_of(value) if isinstance(value, datetime) else repr(value).replace('e+', 'e')}_{row_id}"


def position_of(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def time_at(position: str) -> datetime:
    try:
        return EPOCH + int(position) * _MICROSECOND
    except (ValueError, OverflowError):
        raise _foreign_cursor() from None


def _foreign_cursor() -> InvalidRequest:
    return InvalidRequest("`after` is not the `next` of this list in this order. Start again without it.")


def number_in(row_id: str) -> int:
    """An id from a URL, or 0, which no row has."""
    return int(row_id) if row_id.isascii() and row_id.isdecimal() and len(row_id) <= 18 else 0
