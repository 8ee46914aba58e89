"""What a model call cost, from the price list that genai-prices ships."""

from collections.abc import Iterator
from typing import Any

from genai_prices import Usage, calc_price

from app.turns.requests import Spend

_MOST_TOKENS = 10**12


def cost_cents_of(spend: Spend) -> float | None:
    """The caller's own figure, else the list price. None for a model that is not on the list."""
    if spend.cost_cents is not None or not spend.usage or not spend.model:
        return spend.cost_cents
    usage = _usage_of(spend.usage)
    for model, provider in readings_of(spend.model):
        try:
            return float(calc_price(usage, model, provider_id=provider).total_price * 100)
        except LookupError:
            continue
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


def _usage_of(usage: dict[str, Any]) -> Usage:
    """Takes the field names of Chat Completions and of the Responses API."""
    prompt = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return Usage(
        input_tokens=prompt,
        cache_read_tokens=min(_count(details, "cached_tokens"), prompt),
        output_tokens=_count(usage, "completion_tokens") or _count(usage, "output_tokens"),
    )


def _count(fields: Any, name: str) -> int:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is int and 0 <= value <= _MOST_TOKENS else 0
