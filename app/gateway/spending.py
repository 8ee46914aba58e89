"""Adds up what a turn's drafts used and cost."""

from typing import Any

from pydantic import ValidationError

from app.turns.cost import add_costs, cost_cents_of
from app.turns.requests import Spend
from app.upstream.chunks import Json


def with_draft(spend: Spend, reply: Json, asked_model: str | None) -> Spend:
    """Each draft is priced by itself: as the model that answered, or else as the one that was asked for."""
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return spend
    model = _storable(reply.get("model")) or asked_model
    costs = (cost_cents_of(Spend(usage=usage, model=name)) for name in dict.fromkeys((model, asked_model)))
    cost = next((cost for cost in costs if cost is not None), None)
    return Spend(usage=_summed(spend.usage, usage), model=model, cost_cents=add_costs(spend.cost_cents, cost))


def _storable(model: Any) -> str | None:
    try:
        return Spend(model=model).model
    except ValidationError:
        return None


def _summed(total: Any, usage: Any) -> Any:
    if isinstance(total, dict) and isinstance(usage, dict):
        return total | {name: _summed(total.get(name), value) for name, value in usage.items()}
    if type(total) in (int, float) and type(usage) in (int, float):
        return total + usage
    return total if usage is None else usage
