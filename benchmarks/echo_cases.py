"""What the echo benchmark and the fit script share: labelled pairs, cached vectors, and one check."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.echo.detector import EchoCheck
from app.echo.exchange import Exchange
from app.echo.schemas import Verdict
from app.embeddings.backends import load_embedder
from app.messages.model import Message
from app.policy import Policy
from app.settings import Settings
from benchmarks.data import read_rows


class Pair(NamedTuple):
    earlier: str
    later: str
    same: bool


class VectorCache(dict[str, NDArray[np.float32]]):
    def __init__(self) -> None:
        self._embedder = load_embedder(Settings())

    def of(self, texts: Sequence[str]) -> "VectorCache":
        if missing := [text for text in dict.fromkeys(texts) if text not in self]:
            self.update(zip(missing, self._embedder.embed(missing), strict=True))
        return self


def dialogue_pairs(folder: Path) -> list[Pair]:
    return [Pair(row["a"], row["b"], bool(row["label"])) for row in read_rows(folder, "reply_pairs.jsonl")]


def chinese_pairs(folder: Path) -> list[Pair]:
    return [Pair(row["a"], row["b"], bool(row["label"])) for row in read_rows(folder, "language_pairs.jsonl")]


def multilingual_pairs() -> list[Pair]:
    return [
        pair
        for _, earlier, same, other in _written_rows("languages") + _written_rows("statements")
        for pair in (Pair(earlier, same, True), Pair(earlier, other, False))
    ]


def written_pairs(part: str) -> list[Pair]:
    """The model-written pairs in `echo_pairs/`: the part to `fit` on, or the one `held_out`."""
    return [
        Pair(earlier, later, label == "same")
        for label in ("same", "different")
        for earlier, later in _written_rows(f"{part}_{label}")
    ]


def enciphered(pairs: list[Pair]) -> list[Pair]:
    """English in ROT13 stands in for a language of which no word is listed."""
    return [Pair(codecs.encode(old, "rot13"), codecs.encode(new, "rot13"), same) for old, new, same in pairs]


def _written_rows(name: str) -> list[list[str]]:
    text = Path(__file__).with_name("echo_pairs").joinpath(f"{name}.txt").read_text("utf-8")
    return [line.replace("\\n", "\n").split(" || ") for line in text.splitlines() if not line.startswith("#")]


def check_pair(pair: Pair) -> EchoCheck:
    earlier, later = (
        Exchange(str(number), number, [Message.of("user", said)], [Message.of("assistant", reply)])
        for number, said, reply in ((1, "Hello.", pair.earlier), (2, "Okay, go on.", pair.later))
    )
    return EchoCheck([earlier], later, Policy())


def verdict_of(check: EchoCheck, vectors: VectorCache | None) -> Verdict:
    return check.verdict(None if vectors is None else vectors.of(check.texts_to_embed))
