"""What a model call cost, from the price list that genai-prices ships."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from genai_prices import Usage, calc_price

from app.messages.dialects.replies import usage_in

MOST_CENTS = 1e12


def list_price_cents(usage: dict[str, Any], model: str) -> float | None:
    """None for a model that is not on the list, and for counts that make no sense."""
    if (counts := usage_in(usage)) is None:
        return None
    for name, provider in readings_of(model):
        with suppress(LookupError, ValueError, ArithmeticError):
            cents = float(calc_price(counts, name, provider_id=provider).total_price * 100)
            return cents if cents <= MOST_CENTS else None
    return None


def add_costs(*costs: float | None) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None


def load_prices() -> None:
    """The first look-up takes most of a second."""
    calc_price(Usage(input_tokens=1), "gpt-4o")


def readings_of(name: str) -> Iterator[tuple[str, str | None]]:
    yield name, None
    provider, slash, model = name.partition("/")
    if slash:
        yield model, provider
        yield name, "openrouter"
