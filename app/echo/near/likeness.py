"""How likely two replies with no telling difference are to say the same: a logistic model.

`python -m benchmarks.echo_fit` writes its weights.
"""

import json
import math
from collections.abc import Mapping
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from app.echo.near.comparison import Comparison
from app.echo.near.statement import ComparedText
from app.echo.near.words import LISTED, Word, size_of
from app.messages.text import clean

Vectors = Mapping[str, NDArray[np.float32]]
Features = dict[str, float]

_PIECE_CHARS = 800  # the embedding model reads about a thousand
_MAX_PIECES = 3
_WORD_SIZE = 5
_WEIGHTS: dict[str, Features] = json.loads(files("app.echo.near").joinpath("weights.json").read_text())


def word_features(pair: Comparison) -> Features:
    old, new = pair.old.content, pair.new.content
    kept, gained, lost = pair.kept, pair.gained, pair.lost
    news = [word for word in gained if word.stem in pair.news]
    # German gives every noun a capital, so only in English is a shared capital a shared name.
    shared_facts = [word for word in _facts(kept) if pair.english or not word.capital]
    return {
        "bias": 1.0,
        "old_cover": _mean_cover(pair.old, pair.old_cover),
        "new_cover": _mean_cover(pair.new, pair.new_cover),
        "gained_share": _share(gained, new),
        "lost_share": _share(lost, old),
        "news_share": _share(news, new),
        "news": min(size_of(news) / _WORD_SIZE, 16) / 2,
        "exchanged": math.log1p(min(size_of(news), size_of(pair.dropped)) / _WORD_SIZE),
        "kept": math.log1p(min(size_of(kept) / _WORD_SIZE, 6)),
        "gained_unlisted": math.log1p(_unlisted(gained) * pair.english),
        "exchanged_unlisted": math.log1p(min(_unlisted(gained), _unlisted(lost)) * pair.english),
        "gained_names": math.log1p(sum(word.capital for word in gained)),
        "lost_facts": math.log1p(len(_facts(lost))),
        "lost_fact_share": _share(_facts(lost), _facts(old)),
        "kept_facts": math.log1p(min(len(shared_facts), 6)),
        "kept_names": math.log1p(min(sum(word.capital for word in shared_facts), 3)),
        "aligned_gain": pair.aligned_share if news else 0.0,
        "unspaced": float(pair.new.spelling.count(" ") < len(pair.new.words) / 2),
        "question_differs": float(("?" in pair.old.text) != ("?" in pair.new.text)),
    }


def texts_of(pair: Comparison) -> list[str]:
    return [
        *_pieces(pair.old.text),
        *_pieces(pair.new.text),
        *(_joined(words) for words in (pair.lost, pair.gained) if words),
    ]


def meaning_features(pair: Comparison, vectors: Vectors) -> Features:
    """The whole texts, and how much of each one's meaning lies in the words that only it has."""
    old, new = _vector(pair.old, vectors), _vector(pair.new, vectors)
    return {
        "cosine": float(old @ new),
        "lost_meaning": float(vectors[_joined(pair.lost)] @ old) if pair.lost else 0.0,
        "gained_meaning": float(vectors[_joined(pair.gained)] @ new) if pair.gained else 0.0,
    }


def model_for(pair: Comparison, features: Features) -> str:
    if not pair.english:
        return "any_language"
    return "english_with_meaning" if "cosine" in features else "english"


def probability(pair: Comparison, features: Features) -> float:
    weights = _WEIGHTS[model_for(pair, features)]
    return 1 / (1 + math.exp(-sum(weight * features[name] for name, weight in weights.items())))


def _mean_cover(text: ComparedText, cover: list[float]) -> float:
    return sum(word.size * share for word, share in zip(text.words, cover, strict=True)) / size_of(text.words)


def _share(part: list[Word], whole: list[Word]) -> float:
    return size_of(part) / (size_of(whole) or 1)


def _unlisted(words: list[Word]) -> int:
    """A word that no list knows is often a name, with or without its capital."""
    return sum(word.stem not in LISTED for word in words)


def _facts(words: list[Word]) -> list[Word]:
    return [word for word in words if word.sort == "figure" or word.capital]


def _vector(text: ComparedText, vectors: Vectors) -> NDArray[np.float32]:
    total: NDArray[np.float32] = np.sum([vectors[piece] for piece in _pieces(text.text)], axis=0)
    return total / np.linalg.norm(total)


def _pieces(text: str) -> list[str]:
    """Pieces from the start to the end. The word features read all that lies between them."""
    count = min(math.ceil(len(text) / _PIECE_CHARS), _MAX_PIECES)
    stride = (len(text) - _PIECE_CHARS) // (count - 1) if count > 1 else 0
    return [clean(text[n * stride : n * stride + _PIECE_CHARS]) for n in range(count)]


def _joined(words: list[Word]) -> str:
    return clean(" ".join(word.text for word in words)[:_PIECE_CHARS])
