"""The evaluation data: where it is, how it is read, and how a run is replayed as turns."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from app.messages.model import Message
from app.messages.parts import Json

M = TypeVar("M", Message, Json)


def parser(description: str | None) -> argparse.ArgumentParser:
    """A benchmark's command line, with the `--data` option that all of them take."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=_folder, required=True, help="folder with the evaluation data")
    return options


def read_rows(folder: Path, name: str) -> list[dict[str, Any]]:
    """The rows of one file, such as `support_runs.jsonl`."""
    path = folder / name
    if not path.is_file():
        raise SystemExit(f"{path} does not exist. Point --data at the folder that holds {name}.")
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def split_run(messages: Iterable[M]) -> list[tuple[list[M], list[M]]]:
    """One (input, output) for each assistant message. Its input is what came since the one before."""
    turns: list[tuple[list[M], list[M]]] = []
    waiting: list[M] = []
    for message in messages:
        if Message.parse(message).role == "assistant":
            turns.append((waiting, [message]))
            waiting = []
        elif Message.parse(message).role != "system":
            waiting.append(message)
    return turns


def _folder(value: str) -> Path:
    if not Path(value).is_dir():
        raise argparse.ArgumentTypeError(f"{value} is not a folder")
    return Path(value)
