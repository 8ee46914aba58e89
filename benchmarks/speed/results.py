"""What a run found, as Markdown tables."""

from dataclasses import dataclass, field

from benchmarks.speed.timing import Latency


@dataclass
class Results:
    ratios: list[tuple[str, str, str]] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    curves: dict[str, dict[int, Latency]] = field(default_factory=dict)

    def ratio(self, measure: str, result: str, measured: str) -> None:
        self.ratios.append((measure, result, measured))
        print(f"{measure}: {result} ({measured})", flush=True)

    def note(self, measure: str, result: str) -> None:
        self.notes.append((measure, result))
        print(f"{measure}: {result}", flush=True)

    def curve(self, name: str, by_turns: dict[int, Latency]) -> None:
        self.curves[name] = by_turns
        print(
            name,
            *(f"{turns:,} turns: {latency}" for turns, latency in by_turns.items()),
            sep="; ",
            flush=True,
        )

    def markdown(self) -> str:
        sizes = sorted({turns for curve in self.curves.values() for turns in curve})
        by_size = [
            (name, *(str(curve.get(turns, "")) for turns in sizes)) for name, curve in self.curves.items()
        ]
        return "\n".join(
            [
                _table(("Measure", "Result", "Measured"), [*self.ratios]),
                _table(("Median", *(f"{turns:,} turns" for turns in sizes)), by_size),
                _table(("Also", "Measured"), [*self.notes]),
            ]
        )


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ("---",) * len(header), *rows])
