"""The cost of a turn against the length of its conversation."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from benchmarks.speed.results import Results


def save_plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, curve in results.curves.items():
        medians = [latency.median for latency in curve.values()]
        axes.loglog(list(curve), medians, "o-" if name.startswith("Antiecho") else "s--", label=name)
    axes.set(xlabel="Turns already in the conversation", ylabel="Median, ms")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)
