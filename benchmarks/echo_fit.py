"""Fits the weights of the near-echo model, and reports how they do on pairs that they were not fitted to.

It learns from the Schema-Guided Dialogue pairs and the model-written pairs in `echo_pairs/fit_*.txt`.
"""

import json
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.echo.near import likeness
from app.echo.near import service as near
from app.echo.near.comparison import Comparison
from app.echo.near.differences import difference
from app.echo.reply import Reply
from benchmarks import data
from benchmarks.echo_cases import Pair, VectorCache, dialogue_pairs, written_pairs

FOLDS = 5
RIDGE = 1.0
# The written pairs are few, but closer to what assistants say. A false alarm costs more than a miss.
WEIGHT = {("dialogue", True): 1, ("dialogue", False): 3, ("written", True): 3, ("written", False): 7}

Numbers = NDArray[np.float64]


class Case(NamedTuple):
    source: str
    same: bool
    fold: int
    features: likeness.Features
    vetoed: bool


def cases_of(source: str, pairs: list[Pair], vectors: VectorCache) -> list[Case]:
    """The pairs that the rules leave to the model, and those with another `claim`.

    Without these it sees too few brief look-alikes, and trusts a shared name too much.
    """
    cases = []
    for pair in pairs:
        earlier, later = Reply(pair.earlier), Reply(pair.later)
        both = Comparison(earlier, later)
        if (
            near.may_repeat(earlier, later)
            and near.needs_model(both)
            and not later.is_short
            and difference(both) in (None, "claim")
        ):
            meaning = likeness.meaning_features(both, vectors.of(likeness.texts_of(both)))
            features = likeness.word_features(both) | meaning
            cases.append(Case(source, pair.same, fold_of(pair), features, bool(difference(both))))
    return cases


def fold_of(pair: Pair) -> int:
    """Pairs about the same thing share a fold, as far as their longest common word tells."""
    earlier, later = (set(re.findall(r"\w+", text.lower())) for text in (pair.earlier, pair.later))
    return zlib.crc32(max(sorted(earlier & later), key=len, default="").encode()) % FOLDS


def fit(cases: list[Case], names: list[str]) -> Numbers:
    """Ridge logistic regression by Newton's method."""
    inputs = matrix(cases, names)
    labels = np.array([case.same for case in cases], dtype=float)
    importance = np.array([WEIGHT[case.source, case.same] for case in cases])
    ridge = np.diag([0 if name == "bias" else RIDGE for name in names])
    weights = np.zeros(len(names))
    for _ in range(25):
        guess = predict(inputs, weights)
        curvature = (inputs.T * (importance * guess * (1 - guess))) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (importance * (guess - labels)) + ridge @ weights)
    return weights


def matrix(cases: list[Case], names: list[str]) -> Numbers:
    return np.array([[case.features[name] for name in names] for case in cases])


def predict(inputs: Numbers, weights: Numbers) -> Numbers:
    return np.asarray(1 / (1 + np.exp(-inputs @ weights)))


def cross_validate(cases: list[Case], names: list[str], needed: float, sets: dict[str, list[Pair]]) -> None:
    flagged: list[Case] = []
    for fold in range(FOLDS):
        held = [case for case in cases if case.fold == fold and not case.vetoed]
        guesses = predict(matrix(held, names), fit([case for case in cases if case.fold != fold], names))
        flagged += [case for case, guess in zip(held, guesses, strict=True) if guess >= needed]
    for source, pairs in sets.items():
        hits = [case.same for case in flagged if case.source == source]
        recall = sum(hits) / sum(pair.same for pair in pairs)
        print(f"  {source}, {FOLDS} folds: precision {sum(hits) / len(hits):.3f}, recall {recall:.3f}")


def main() -> None:
    folder = data.parser(__doc__).parse_args().data
    sets = {"dialogue": dialogue_pairs(folder), "written": written_pairs("fit")}
    vectors = VectorCache()
    cases = [case for source, pairs in sets.items() for case in cases_of(source, pairs, vectors)]
    every = list(cases[0].features)
    models = {}
    for model, names, needed in (
        ("words_only", every[: every.index("cosine")], near.MIN_PROBABILITY_BY_WORDS),
        ("with_meaning", every, near.MIN_PROBABILITY),
    ):
        print(model)
        cross_validate(cases, names, needed, sets)
        models[model] = dict(zip(names, fit(cases, names).round(3).tolist(), strict=True))
    Path(likeness.__file__).with_name("weights.json").write_text(json.dumps(models, indent=2) + "\n")


if __name__ == "__main__":
    main()
