"""Draws the recorded rows. The same rows give the same bytes."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.results import Row

TENON_COLOUR, OTHER_COLOUR = "#1f6fb2", "#b4bac2"
STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "tenon",  # Otherwise ids are random.
    "axes.spines.right": False,
    "axes.spines.top": False,
    "ytick.left": False,
}


def draw(rows: dict[str, Row], path: Path) -> None:
    bars = [len(row["results"]) for row in rows.values()]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 0.7 + 0.22 * sum(bars) + 0.3 * len(bars)), layout="constrained")
        grid = figure.subplots(
            len(bars), 2, sharex="col", sharey="row", squeeze=False, height_ratios=bars
        )
        for (speed, memory), (name, row) in zip(grid, rows.items(), strict=True):
            runtimes = [result["runtime"] for result in row["results"]]
            colours = [TENON_COLOUR] + [OTHER_COLOUR] * (len(runtimes) - 1)
            times = [median(result["milliseconds"]) for result in row["results"]]
            peaks = [median(result["mebibytes"]) for result in row["results"]]
            speeds = speed.barh(runtimes, [times[0] / time for time in times], color=colours)
            speed.bar_label(speeds, [f"{time:.1f} ms" for time in times], padding=3)
            memory.bar_label(memory.barh(runtimes, peaks, color=colours), fmt="%.0f", padding=3)
            speed.set_title(name, loc="left", fontsize=9, fontweight="bold")
            speed.invert_yaxis()
            for axes in (speed, memory):
                axes.margins(x=0.2)
        speed.xaxis.set_major_formatter(PercentFormatter(1))
        speed.set_xlabel("Speed relative to the first bar (longer is better)")
        memory.set_xlabel("Peak resident MiB (shorter is better)")
        figure.savefig(path, metadata={"Date": None})
