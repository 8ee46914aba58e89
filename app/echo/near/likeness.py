"""How likely two English replies with no telling difference are to say the same: a logistic model.

`python -m benchmarks.echo_fit` writes its weights.
"""

import json
import math
from collections.abc import Mapping
from importlib.resources import files
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from app.echo.near.comparison import Comparison
from app.echo.near.words import FRAMING, Word
from app.messages.text import clean

Vectors = Mapping[str, NDArray[np.float32]]
Features = dict[str, float]

_PIECE_CHARS = 800  # the embedding model reads about a thousand
_MAX_PIECES = 3
_BEFORE_VERBS = frozenset(("is", "are", "was", "were", "has", "have", "been", "be", "will", "must", "now"))
_WEIGHTS: dict[str, Features] = json.loads(files("app.echo.near").joinpath("weights.json").read_text())


def word_features(pair: Comparison) -> Features:
    old, new = pair.old.content, pair.new.content
    kept, gained, lost = pair.kept, pair.gained, pair.lost
    return {
        "bias": 1.0,
        "gained_share": len(gained) / (len(new) or 1),
        "lost_share": len(lost) / (len(old) or 1),
        "news": min(len(pair.news), 12) / 2,
        "news_share": len(pair.news) / (len(new) or 1),
        "gained_unfamiliar": math.log1p(sum(not word.familiar for word in gained)),
        "gained_names": math.log1p(sum(word.capital for word in gained)),
        "lost_facts": math.log1p(sum(map(_is_fact, lost))),
        "kept_facts": math.log1p(min(sum(map(_is_fact, kept)), 3)),
        "kept": math.log1p(min(len(kept), 5)),
        "new_verbs": float(_has_new_verb(pair)),
        "exchanged": float(bool(pair.news) and any(word.stem not in FRAMING for word in lost)),
        "aligned_gain": pair.aligned_share if pair.news else 0.0,
        "question_differs": float(("?" in pair.old.text) != ("?" in pair.new.text)),
    }


def texts_of(pair: Comparison) -> list[str]:
    return [*_pieces(pair.old.text), *_pieces(pair.new.text), *_leftovers(pair)]


def meaning_features(pair: Comparison, vectors: Vectors) -> Features:
    leftovers = _leftovers(pair)
    return {
        "cosine": cosine(pair, vectors),
        "leftover_distance": 1 - float(vectors[leftovers[0]] @ vectors[leftovers[1]]) if leftovers else 0.0,
    }


def cosine(pair: Comparison, vectors: Vectors) -> float:
    old, new = (
        np.sum([vectors[piece] for piece in _pieces(reply.text)], axis=0) for reply in (pair.old, pair.new)
    )
    return float(old @ new / (np.linalg.norm(old) * np.linalg.norm(new)))


def probability(features: Features) -> float:
    weights = _WEIGHTS["with_meaning" if "cosine" in features else "words_only"]
    return 1 / (1 + math.exp(-sum(weight * features[name] for name, weight in weights.items())))


def _has_new_verb(pair: Comparison) -> bool:
    """Something else happens: the same parties, and a new word where the sentence has its verb."""
    return any(
        word.stem in pair.news and (word.text.endswith(("ed", "ing")) or before.text in _BEFORE_VERBS)
        for before, word in pairwise(pair.new.words)
    )


def _is_fact(word: Word) -> bool:
    return word.sort == "figure" or word.capital


def _pieces(text: str) -> list[str]:
    """Pieces from the start to the end. The word features read all that lies between them."""
    count = min(math.ceil(len(text) / _PIECE_CHARS), _MAX_PIECES)
    stride = (len(text) - _PIECE_CHARS) // (count - 1) if count > 1 else 0
    return [clean(text[n * stride : n * stride + _PIECE_CHARS]) for n in range(count)]


def _leftovers(pair: Comparison) -> list[str]:
    """The words that only one reply has. If they are synonyms after all, their vectors are close."""
    if not (pair.lost and pair.gained):
        return []
    return [clean(" ".join(word.text for word in words)[:_PIECE_CHARS]) for words in (pair.lost, pair.gained)]
