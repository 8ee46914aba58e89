"""Lists are paged by a rising number, which a cursor carries."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

T = TypeVar("T")

_BEYOND_ALL = 2**63 - 1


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

    def page(self, items: Sequence[T], positions: Sequence[int]) -> Page[T]:
        has_more = len(positions) > self.limit
        return {
            "items": list(items[: self.limit]),
            "next": str(positions[self.limit - 1]) if has_more else None,
        }
