"""The picture of `inspect --plot`."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from .._reading.common import counted
from .sequences import Lengths
from .strategies import Outcome

_TOKENS, _PADDING, _FAINT = "#2b6cb0", "#f0b46c", "#555555"
_SEQUENCES = (_TOKENS, "#2f9e77", "#9c5bb5", "#c8553d")
_MOST_BINS = 80


def _printable(text: str) -> str:
    """Escapes control characters, which SVG forbids, and undecodable bytes from a file's name."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text if len(text) <= 60 else text[:59] + "…"


def _draw_lengths(axes: Axes, lengths: Lengths) -> None:
    longest = max(int(each.max()) for each in lengths.values())
    step = longest // _MOST_BINS + 1  # A whole number, so that each bin covers equally many lengths.
    edges = np.arange(0, longest + step + 1, step) - 0.5
    alpha = 1 if len(lengths) == 1 else 0.6
    for each, color in zip(lengths.values(), cycle(_SEQUENCES)):
        counts = np.bincount(each // step, minlength=len(edges) - 1)
        axes.stairs(counts, edges, fill=True, color=color, alpha=alpha)
    axes.margins(y=0.12)
    marks = {f"longest {longest:,}": float(longest)}
    if len(lengths) == 1:
        mean = float(next(iter(lengths.values())).mean())
        marks[f"mean {mean:,.1f}"] = mean
    else:
        legend = axes.legend(
            axes.patches, map(_printable, lengths), frameon=False, loc="center right", borderaxespad=1.5
        )
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)
    for label, length in marks.items():
        axes.axvline(length, color=_FAINT, linewidth=0.8, linestyle=":")
        left = length > longest / 2
        shift = (-4 if left else 4, -12 if label.startswith("longest") or length < 0.45 * longest else -26)
        axes.annotate(
            label,
            (length, 1),
            shift,
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="right" if left else "left",
            color=_FAINT,
        )
    axes.set_xlim(left=-0.5)
    axes.set(xlabel="Tokens in an example", ylabel="Examples")
    axes.set_title("Lengths", loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_padding(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    names = [outcome.title for outcome in outcomes]
    reports = [outcome.report for outcome in outcomes]
    tokens = [report.tokens for report in reports]
    axes.barh(names, tokens, 0.68, color=_TOKENS, label="real tokens")
    padding = [report.cells - report.tokens for report in reports]
    bars = axes.barh(names, padding, 0.68, tokens, color=_PADDING, label="padding")
    axes.bar_label(bars, [f"{1 - report.efficiency:.1%} padding" for report in reports], padding=5)
    axes.set_xlim(0, 1.34 * max(1, *(report.cells for report in reports)))
    axes.invert_yaxis()
    axes.set_xlabel("Cells in an epoch")
    axes.set_title("What the model computes on", loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(axis="y", length=0)
    axes.legend(
        frameon=False, loc="upper right", bbox_to_anchor=(1, 1.1), ncols=2, borderpad=0, handlelength=1
    )


def draw(name: str, lengths: Lengths, outcomes: Sequence[Outcome]) -> Figure:
    figure = Figure(figsize=(10.5, 3.9), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3), gridspec_kw={"wspace": 0.06})
    _draw_lengths(left, lengths)
    _draw_padding(right, outcomes)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    title = f"{_printable(name)}: {counted(len(next(iter(lengths.values()))), 'example')}"
    figure.suptitle(title, x=0.008, ha="left", fontweight="bold", parse_math=False, usetex=False)
    return figure
