"""How many tokens a gateway prompt may take."""

from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot

from app.gateway.request import ChatRequest
from app.policy import MAX_BUDGET_TOKENS, Policy
from app.turns.cost import readings_of

UNKNOWN_WINDOW = 128_000
_USUAL_REPLY_TOKENS = 16_384
_LONGEST_PROMPTS = {400_000: 272_000}  # GPT-5 keeps the rest of its window for the reply


def budget_of(chat: ChatRequest, policy: Policy) -> int:
    if chosen := chat.options.max_context_tokens or policy.max_tokens:
        return chosen
    window = _window_of(chat.fields.model or "")
    reply = chat.fields.max_completion_tokens or chat.fields.max_tokens or 0
    if not 0 < reply < window:  # no limit, or one that is the model's server's to refuse
        reply = min(window // 4, _USUAL_REPLY_TOKENS)
    return min(window - reply, _LONGEST_PROMPTS.get(window, MAX_BUDGET_TOKENS))


@lru_cache(maxsize=256)
def _window_of(name: str) -> int:
    for model, provider in readings_of(name):
        try:
            _, found = get_snapshot().find_provider_model(model, None, provider, None)
        except LookupError:
            continue
        if found.context_window:
            return found.context_window
    return UNKNOWN_WINDOW
