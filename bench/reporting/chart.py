"""A standalone SVG of each contender's time over snugbatch's, on a logarithmic axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from reporting.results import DEVICES, Results
from reporting.tables import title_of
from reporting.targets import TEN_MILLION
from reporting.text import duration, ratio

WIDTH, MARGIN, LINE = 760, 20, 20
AXIS_LEFT, AXIS_RIGHT, TIME_RIGHT = 230, 560, 660
# It has a background of its own, so it stays legible where the page's theme is not the system's.
STYLE = """@media (prefers-color-scheme: dark) {
  rect { fill: #0d1117; stroke: #3d444d } text { fill: #e6edf3 }
  .grid { stroke: #3d444d } .ours { fill: #58a6ff }
}"""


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


class Chart:
    """Draws from the top down."""

    def __init__(self, ratios: list[float]) -> None:
        self.low = math.log10(min([0.5, *ratios]))
        self.high = max(1, math.ceil(math.log10(max([1, *ratios]))))
        self.y = MARGIN // 2
        self.shapes: list[str] = []

    def x(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(AXIS_LEFT + share * (AXIS_RIGHT - AXIS_LEFT), 1)

    def text(self, x: float, words: str, anchor: str = "start", size: int = 13, bold: bool = False) -> None:
        font = f'font-size="{size}"' + (' font-weight="bold"' if bold else "")
        self.shapes.append(f'<text x="{x}" y="{self.y}" text-anchor="{anchor}" {font}>{escape(words)}</text>')

    def heading(self, words: str, gap: int, size: int = 13, bold: bool = False) -> None:
        self.y += gap
        self.text(MARGIN, words, size=size, bold=bold)

    def panel(self, panel: Panel) -> None:
        self.heading(panel.title, LINE + 8, bold=True)
        for tick in (10.0**power for power in range(math.ceil(self.low), self.high + 1)):
            self.text(self.x(tick), f"{tick:,g}×", "middle", size=11)
            path = f"M{self.x(tick)} {self.y + 6}v{LINE * len(panel.times)}"
            self.shapes.append(f'<path class="grid" d="{path}" stroke="#d1d9e0"/>')
        for name, seconds in panel.times:
            self.y += LINE
            x, y = self.x(seconds / panel.ours), self.y - 4
            paint = 'class="ours" fill="#0969da"' if name.startswith("snugbatch") else 'fill="#818b98"'
            self.shapes.append(f'<path d="M{self.x(1)} {y}H{x}" stroke="#818b98" stroke-width="2"/>')
            self.shapes.append(f'<circle cx="{x}" cy="{y}" r="5" {paint}/>')
            self.text(MARGIN + 12, name)
            self.text(TIME_RIGHT, duration(seconds), "end")
            self.text(WIDTH - MARGIN, ratio(seconds, panel.ours), "end")

    def svg(self, title: str) -> str:
        height = self.y + MARGIN
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" fill="#1f2328">',
            f"<title>{escape(title)}</title>",
            f"<style>{STYLE}</style>",
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"'
            ' fill="#fff" stroke="#d1d9e0"/>',
            *self.shapes,
            "</svg>\n",
        ]
        return "\n".join(lines)


def draw(results: Results, device: str) -> str:
    found = list(panels(results, device))
    chart = Chart([time / panel.ours for panel in found for _, time in panel.times])
    title = "Time as a multiple of snugbatch's, on a log scale. Further left is faster."
    chart.heading(title, LINE)
    chart.heading(DEVICES[device], LINE + 14, size=16, bold=True)
    chart.heading(results.hardware, LINE - 3, size=11)
    for panel in found:
        chart.panel(panel)
    return chart.svg(title)
