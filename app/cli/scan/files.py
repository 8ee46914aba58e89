"""Reads the files of one scan, and passes what it finds to the report."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from app.cli.scan.conversation import ConversationScan, Finding
from app.cli.scan.report import Report, printable
from app.echo.near.likeness import Vectors
from app.embeddings.backends import Embedder, load_embedder
from app.embeddings.errors import EmbedderUnavailable
from app.policy import Policy
from app.settings import Settings
from app.transcripts.lines import BadLine, Readable
from app.transcripts.reader import MAX_INTERLEAVED, read_transcript

_BYTES_BETWEEN_NOTES = 50_000_000


class Scan:
    def __init__(self, settings: Settings, policy: Policy, report: Report, *, use_model: bool) -> None:
        self._settings, self._policy, self._report, self._use_model = settings, policy, report, use_model

    def read(self, names: list[str]) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            DownloadColumn(),
            TimeRemainingColumn(),
        )
        notes = self._report.notes
        with Progress(*columns, console=notes, transient=True, disable=not notes.is_terminal) as progress:
            for name in names:
                try:
                    self._read_file(name, progress)
                except OSError as error:
                    self._report.unreadable(name, f"{error.strerror}.")

    def _read_file(self, name: str, progress: Progress) -> None:
        with ExitStack() as stack:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            size = None if name == "-" else Path(name).stat().st_size or None
            name = "standard input" if name == "-" else name
            task = progress.add_task(f"Scanning {printable(name)}", total=size)
            stack.callback(progress.remove_task, task)
            first = self._report.conversations
            for finding in self._findings(name, _FileWithProgress(file, progress, task)):
                if finding:
                    self._report.add(name, first + finding.entry.conversation, finding)

    def _findings(self, name: str, file: Readable) -> Iterator[Finding | None]:
        report, first = self._report, self._report.conversations
        skipped_before, messages_before = report.skipped_lines, report.messages
        scans: dict[int, ConversationScan] = {}  # the least recently continued comes first
        previous = None
        for entry in read_transcript(file):
            if isinstance(entry, BadLine):
                report.skip(name, entry)
                continue
            if previous and previous.conversation != entry.conversation and not previous.interleaved:
                yield scans.pop(previous.conversation).finish()
            scan = scans.pop(entry.conversation, None) or ConversationScan(self._policy, self._embed)
            scans[entry.conversation] = scan
            if len(scans) > MAX_INTERLEAVED:
                yield scans.pop(next(iter(scans))).finish()
            report.messages += 1
            report.conversations = max(report.conversations, first + entry.conversation + 1)
            previous = entry
            yield scan.add(entry)
        yield from (scan.finish() for scan in scans.values())
        if report.messages == messages_before and report.skipped_lines > skipped_before:
            report.unreadable(name, "No message in it could be read.")
        elif report.messages == messages_before:
            report.note(f"{name} holds no messages.")

    def _embed(self, texts: list[str]) -> Vectors | None:
        return dict(zip(texts, self._embedder.embed(texts), strict=True)) if self._embedder else None

    @cached_property
    def _embedder(self) -> Embedder | None:
        """Loaded when the first reply needs it, which in many scans is never."""
        try:
            return load_embedder(self._settings) if self._use_model else None
        except EmbedderUnavailable as error:
            self._report.note(f"{error.detail} This scan judges by words alone.")
            return None


class _FileWithProgress:
    """Shows how much has been read: as a bar in a terminal, and as a line now and then in a log."""

    def __init__(self, file: Readable, progress: Progress, task: TaskID) -> None:
        self._file, self._progress, self._task = file, progress, task
        self._bytes = 0

    def read(self, size: int, /) -> bytes:
        chunk = self._file.read(size)
        before, self._bytes = self._bytes, self._bytes + len(chunk)
        self._progress.update(self._task, completed=self._bytes)
        if self._progress.disable and before // _BYTES_BETWEEN_NOTES < self._bytes // _BYTES_BETWEEN_NOTES:
            self._progress.console.print(f"Read {self._bytes // 1_000_000} MB")
        return chunk
