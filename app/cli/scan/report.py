"""What a scan prints. Findings wait in a temporary file, so that their number costs no memory."""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.cli.scan.conversation import Finding
from app.echo.exchange import Exchange
from app.errors import SetupError
from app.messages.tokens import count_messages
from app.transcripts.lines import BadLine

_EXCERPT_CHARS = 600
_MAX_NAMED_LINES = 1000
_CHARS_PER_TOKEN = 4


class Report:
    def __init__(self) -> None:
        self.notes = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.conversations = self.messages = self.skipped_lines = self.unreadable_files = 0
        self.kinds: Counter[str] = Counter()
        self._tokens_wasted = 0
        self._has_vocabulary = True

    def __enter__(self) -> Self:
        self._spool = tempfile.SpooledTemporaryFile(1 << 20, mode="w+", encoding="ascii")
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def note(self, text: str) -> None:
        self.notes.print(printable(text), soft_wrap=True)

    def skip(self, file: str, line: BadLine) -> None:
        self.skipped_lines += 1
        if self.skipped_lines <= _MAX_NAMED_LINES:
            self.note(f"{file}, {line}")
        elif self.skipped_lines == _MAX_NAMED_LINES + 1:
            self.note("Further lines that can't be read are only counted.")

    def unreadable(self, file: str, cause: str) -> None:
        self.unreadable_files += 1
        self.note(f"Can't read {file}: {cause}")

    def add(self, file: str, conversation: int, finding: Finding) -> None:
        verdict, entry, turn, matched = finding
        tokens = self._tokens_of(turn)
        self.kinds[str(verdict.kind)] += 1
        self._tokens_wasted += tokens
        fields = {
            "conversation": conversation,
            "message_index": entry.position,
            "kind": verdict.kind,
            "reason": verdict.reason,
            "score": verdict.score,
            "file": file,
            "line": entry.line,
            "turn": turn.number,
            "text": _excerpt(turn),
            "matched_message_index": int(matched.id) if matched else None,
            "matched_turn": matched.number if matched else None,
            "matched_text": _excerpt(matched) if matched else None,
            "tokens_wasted": tokens,
        }
        self._spool.write(json.dumps(fields) + "\n")

    def print_json(self) -> None:
        totals = {
            "conversations": self.conversations,
            "messages": self.messages,
            "skipped_lines": self.skipped_lines,
            "tokens_wasted": self._tokens_wasted,
        }
        sys.stdout.write(json.dumps(totals).removesuffix("}") + ', "findings": [')
        for index, finding in enumerate(self._findings()):
            sys.stdout.write(f"{',' if index else ''}\n{finding}")
        sys.stdout.write("]}\n")

    def print_findings(self, limit: int) -> None:
        console = Console(markup=False, highlight=False, emoji=False)
        for finding in map(json.loads, islice(self._findings(), limit)):
            _print_finding(console, finding)
        found = self.kinds.total()
        if found > limit:
            console.print(f"{found - limit:,} more not shown. Raise --show, or use --json.\n")
        read = f"{_counted(self.conversations, 'conversation')} ({_counted(self.messages, 'message')})"
        if found:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds.most_common())
            console.print(f"{_counted(found, 'finding')} in {read}: {kinds}.", style="bold")
            console.print(f"{_counted(self._tokens_wasted, 'token')} wasted on repeated output.")
        elif self.messages or not self.unreadable_files:
            console.print(f"No echoes or loops in {read}.", style="bold")
        if self.skipped_lines and self.messages:
            console.print(f"Skipped {_counted(self.skipped_lines, 'unreadable part')}, named above.")

    def _findings(self) -> Iterator[str]:
        self._spool.seek(0)
        return (line.rstrip() for line in self._spool)

    def _tokens_of(self, turn: Exchange) -> int:
        if self._has_vocabulary:
            try:
                return count_messages(turn.output)
            except SetupError as error:
                self._has_vocabulary = False
                self.note(f"{error} Token counts are estimates.")
        return len(_said_in(turn)) // _CHARS_PER_TOKEN


def printable(text: str) -> str:
    """Without the control characters through which a transcript could drive the terminal."""
    return "".join(letter if letter.isprintable() or letter in "\n\u200c\u200d" else " " for letter in text)


def _print_finding(console: Console, finding: dict[str, Any]) -> None:
    def shown(text: str) -> Text:
        return Text(printable(text).encode(console.encoding, "replace").decode(console.encoding))

    location = f"{finding['file']}, line {finding['line']}: conversation {finding['conversation']}"
    console.print(Text.assemble((finding["kind"], "bold red"), "  ", shown(location)), soft_wrap=True)
    console.print(shown(f"{finding['reason']} {_counted(finding['tokens_wasted'], 'token')} wasted."))
    table = Table(box=box.ROUNDED, expand=True)
    prefixes = [prefix for prefix in ("matched_", "") if finding[f"{prefix}text"] is not None]
    for prefix in prefixes:
        title = f"Turn {finding[f'{prefix}turn']} (message {finding[f'{prefix}message_index']})"
        table.add_column(title, ratio=1, overflow="fold")
    table.add_row(*(shown(finding[f"{prefix}text"]) for prefix in prefixes))
    console.print(table, "")


def _said_in(turn: Exchange) -> str:
    calls = [f"{call.name}({call.arguments})" for message in turn.output for call in message.calls]
    return "\n".join([*calls, turn.reply.text] if turn.reply else calls)


def _excerpt(turn: Exchange) -> str:
    text = _said_in(turn)
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:_EXCERPT_CHARS]} [...]"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
