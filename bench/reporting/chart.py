"""An SVG of each contender's time over snugbatch's. Only this module needs matplotlib."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reporting.results import DEVICES, Results
from reporting.tables import title_of
from reporting.targets import TEN_MILLION
from reporting.text import duration, ratio

OURS, OTHERS = "#0969da", "#818b98"
# Text stays text, and the fixed salt makes the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "snugbatch", "font.size": 9, "text.parse_math": False}


@dataclass(frozen=True)
class Panel:
    title: str
    ours: float
    times: list[tuple[str, float]]


def panels(results: Results, device: str) -> Iterator[Panel]:
    plan = ("plan", device, "short", TEN_MILLION)
    step, large = (("collate", device, size, "padded", "none") for size in ("step", "large"))
    collators = ("streamed", "copy", "aten", "host", "data_loader", "pad_sequence")
    sorts = [(*plan, "cub_sort"), (*plan, "aten_sort"), ("plan", "cpu", *plan[2:], "std_sort")]
    for title, own, others in (
        ("Plan 10 million examples", (*plan, "batch_size"), sorts),
        ("A step of 32 short rows", (*step, "snugbatch"), [(*step, name) for name in collators]),
        ("A 64 MB batch", (*large, "snugbatch"), [(*large, name) for name in collators]),
    ):
        if ours := results.seconds(*own):
            times = [
                (title_of(results, *name).replace("`", ""), seconds)
                for name in others
                if (seconds := results.seconds(*name))
            ]
            yield Panel(title, ours, sorted([("snugbatch", ours), *times], key=lambda item: item[1]))


def draw_panel(axes: Axes, panel: Panel) -> None:
    names = [name for name, _ in panel.times]
    ratios = [seconds / panel.ours for _, seconds in panel.times]
    rows = range(len(names))
    axes.hlines(rows, 1, ratios, color=OTHERS)
    axes.scatter(
        ratios, rows, c=[OURS if name.startswith("snugbatch") else OTHERS for name in names], zorder=3
    )
    axes.set_yticks(rows, names)
    labels = [f"{ratio(seconds, panel.ours)}  ({duration(seconds)})" for _, seconds in panel.times]
    axes.secondary_yaxis("right").set_yticks(rows, labels)
    axes.set(xscale="log", ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.minorticks_off()
    axes.grid(axis="x", color="#d1d9e0")
    axes.set_title(panel.title, loc="left", fontweight="bold")


def draw(results: Results, device: str) -> str:
    found = list(panels(results, device))
    heights = [len(panel.times) for panel in found]
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(7.6, 0.8 + 0.4 * len(heights) + 0.23 * sum(heights)), layout="constrained")
        figure.suptitle(f"{DEVICES[device]}\n{results.hardware}")
        figure.supxlabel("Time as a multiple of snugbatch's. Further left is faster.", fontsize="medium")
        if found:
            column = figure.subplots(len(found), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
            for axes, panel in zip(column, found, strict=True):
                draw_panel(axes, panel)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
