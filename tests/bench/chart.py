"""Draws the README's chart from the medians of one run."""

import re
from pathlib import Path
from typing import Callable, NamedTuple

from measure import figure

OURS, THEIRS = "#0b62a4", "#8a8a8a"
Medians = list[tuple[str, dict[str, float]]]  # each table's title, and its rows in order


class Row(NamedTuple):
    label: str
    topic: str
    title: str  # a pattern: the first table that matches is meant, and its first row is cowfold's
    peer: str  # a pattern for the other row
    peer_name: str = "Docker"


ROWS = [
    Row("A whole run, with limits", "start", "Start, run", "bwrap", "bubblewrap"),
    Row("Create, and run a command", "mcp", "Create a sandbox and run", "Docker"),
    Row("A command in a live sandbox", "mcp", "Run `true` in a live", "Docker"),
    Row("Write a file of 4 KiB", "mcp", "Write a file", "Docker"),
    Row("Snapshot 200 MB, and fork it", "mcp", "Snapshot", "Docker"),
    Row("Start Redis, use it, clean up", "service", "Start Redis", "Docker"),
    Row("Build fifteen steps, no network", "dockerfile", "The same, with --network",
        "docker build$"),
    Row("Pull Debian from loopback", "pull", "Cold pull", "docker"),
]
TOPICS = {row.topic for row in ROWS}


def times(row: Row, medians: Medians) -> tuple[float, float]:
    table = next(rows for title, rows in medians if re.match(row.title, title))
    theirs = next(median for name, median in table.items() if re.match(row.peer, name))
    return next(iter(table.values())), theirs


def draw(medians_of: Callable[[str], Medians], path: Path) -> None:
    # Only here: it would make the benchmark's own process large, and slow to fork.
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    chart = Figure(figsize=(8.6, 3.9), layout="constrained")
    axes = chart.subplots()
    for place, row in enumerate(ROWS):
        ours, theirs = times(row, medians_of(row.topic))
        axes.plot([ours, theirs], [place, place], color="#d0d0d0")
        for name, value, other, colour in [(row.peer_name, theirs, ours, THEIRS),
                                           ("cowfold", ours, theirs, OURS)]:
            axes.plot(value, place, "o", color=colour)
            axes.annotate(f"{name} {figure(value)}", (value, place), color=colour, va="center",
                          xytext=(-7 if value < other else 7, 0), textcoords="offset points",
                          ha="right" if value < other else "left")
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.margins(x=0.33, y=0.08)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.set_xlabel("milliseconds, on a logarithmic scale: further left is faster")
    axes.set_yticks(range(len(ROWS)), [row.label for row in ROWS])
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    chart.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
