import pytest

from app.llm.prices import list_price_cents


@pytest.mark.parametrize(
    ("model", "usage", "cents"),
    [
        ("gpt-4o", {"prompt_tokens": 1000}, 0.25),
        ("gpt-4o", {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": None}, 0.35),
        (
            "gpt-4o",
            {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": {"cached_tokens": 1000}},
            0.125,
        ),
        (
            "claude-sonnet-4-5",
            {"input_tokens": 1000, "output_tokens": 0, "cache_read_input_tokens": 10_000},
            0.6,
        ),
    ],
)
def test_each_protocols_usage_is_priced_with_its_cached_tokens(model, usage, cents):
    assert list_price_cents(usage, model) == pytest.approx(cents)


@pytest.mark.parametrize("count", [-1, "many", None, [], 10**400, 1e300, True])
def test_counts_that_make_no_sense_have_no_price(count):
    assert list_price_cents({"prompt_tokens": count}, "gpt-4o") is None
