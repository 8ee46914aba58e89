"""What a model call cost, from the price list that genai-prices ships."""

from collections.abc import Iterator
from typing import Any

from genai_prices import Usage, calc_price

_MOST_TOKENS = 10**12


def list_price_cents(usage: dict[str, Any], model: str) -> float | None:
    """None for a model that is not on the list."""
    counts = _usage_of(usage)
    for name, provider in readings_of(model):
        try:
            return float(calc_price(counts, name, provider_id=provider).total_price * 100)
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
