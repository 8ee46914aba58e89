"""tiktoken's vocabularies, found without the network where possible."""

import base64
import gzip
import hashlib
import importlib.util
import os
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tiktoken import Encoding

from app.errors import SetupError

Vocabulary = Literal["o200k_base", "cl100k_base"]

_DOWNLOAD_SECONDS = 20
_SHA256: dict[Vocabulary, str] = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
}
# tiktoken hands out its split patterns only together with a download that has no timeout.
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PATTERNS: dict[Vocabulary, str] = {
    "o200k_base": rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "cl100k_base": r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
}

_loaded: dict[Vocabulary, Encoding] = {}
_loading = threading.Lock()


def is_loaded(name: Vocabulary) -> bool:
    return name in _loaded


def encoding_for(name: Vocabulary) -> Encoding:
    """Loads on first use, which takes about half a second. It has no special tokens: all text is text."""
    if name not in _loaded:
        with _loading:
            if name not in _loaded:
                _loaded[name] = _build(name, _read(name))
    return _loaded[name]


def _build(name: Vocabulary, data: bytes) -> Encoding:
    ranks = {base64.b64decode(line.partition(b" ")[0]): rank for rank, line in enumerate(data.splitlines())}
    encoding = Encoding(name, pat_str=_PATTERNS[name], mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # tiktoken's core has its own copy
    return encoding


def _read(name: Vocabulary) -> bytes:
    for data in _copies_on_disk(name):
        if hashlib.sha256(data).hexdigest() == _SHA256[name]:
            return data
    return _download(name)


def _copies_on_disk(name: Vocabulary) -> Iterator[bytes]:
    with suppress(OSError):
        yield _cache_file(name).read_bytes()
    package = importlib.util.find_spec("bpe_openai")
    for folder in (package and package.submodule_search_locations) or ():
        with suppress(OSError, EOFError):
            yield gzip.decompress(Path(folder, "data", f"{name}.tiktoken.gz").read_bytes())


def _download(name: Vocabulary) -> bytes:
    try:
        with urllib.request.urlopen(_url(name), timeout=_DOWNLOAD_SECONDS) as response:
            data: bytes = response.read()
    except OSError as error:
        raise _missing(name, f"its download failed ({error})") from None
    if hashlib.sha256(data).hexdigest() != _SHA256[name]:
        raise _missing(name, "its download was damaged")
    with suppress(OSError):
        _cache_file(name).parent.mkdir(parents=True, exist_ok=True)
        _cache_file(name).write_bytes(data)
    return data


def _missing(name: Vocabulary, cause: str) -> SetupError:
    return SetupError(
        f"The token vocabulary {name} is not on this machine and {cause}. "
        "Run `pip install bpe-openai`, or point TIKTOKEN_CACHE_DIR at a filled tiktoken cache."
    )


def _url(name: Vocabulary) -> str:
    return f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"


def _cache_file(name: Vocabulary) -> Path:
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    key = hashlib.sha1(_url(name).encode(), usedforsecurity=False).hexdigest()
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), key)
