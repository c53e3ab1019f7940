"""The generated blocks of two pages: the manual's results, and the project's targets.

Both have the same four blocks. Each block has one source, so new figures for one leave the others alone.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from reporting.results import DEVICES, Results
from reporting.runs import TRAINING_TARGET, Figures
from reporting.tables import device_tables
from reporting.targets import targets_table
from reporting.text import NO_GPU, without_column

BLOCKS = {"cuda": "gpu", "cpu": "cpu"}

Blocks = dict[str, str]  # The contents, by name.

# What the GPU's blocks say until they have figures.
NO_RESULTS = {
    "gpu": f"These benchmarks are {NO_GPU}.",
    "gpu training": f"Training is {NO_GPU}.",
    "gpu python": f"These comparisons are {NO_GPU}.",
}
NO_VERDICTS = NO_RESULTS | {
    "gpu": next(targets_table(Results(), "cuda")),
    "gpu training": f"Training is {NO_GPU}. "
    f"Its target is {TRAINING_TARGET}× the speed of padding to the longest.",
}


def markers(block: str) -> tuple[str, str]:
    return f"<!-- report.py: begin {block} -->", f"<!-- report.py: end {block} -->"


def cut_short(results: Results) -> list[str]:
    return [] if results.whole else ["**A run was cut short, so rows are missing.**"]


def failures(figures: Figures, device: str) -> Iterator[str]:
    errors = [
        f"- `{name}`: {why}"
        for results in figures.machines.all.values()
        for name, why in results.errors.items()
        if f"/{device}/" in name
    ]
    if errors:
        yield f"### Failed ({DEVICES[device]})\n\n" + "\n".join(errors)


def render(figures: Figures) -> str:
    """Whatever was measured."""
    sections: list[str] = []
    if figures.training:
        sections += ["### Training on SST-2", figures.training]
    for device in DEVICES:
        if (results := figures.machines.on(device)).covers(device):
            sections += [
                *cut_short(results),
                *targets_table(results, device),
                *device_tables(results, device),
            ]
        sections += failures(figures, device)
    if figures.python:
        sections += ["### From Python", figures.python]
    return "\n\n".join(sections)


def with_block(text: str, block: str, content: str) -> str:
    begin, end = markers(block)
    before, has_begin, rest = text.partition(begin)
    _, has_end, after = rest.partition(end)
    if not (has_begin and has_end):
        raise ValueError(f"it needs the lines {begin} and {end}, in that order")
    return "\n\n".join([before + begin, content, end + after])


def lacks_figures(text: str, block: str) -> bool:
    begin, end = markers(block)
    content = text.partition(begin)[2].partition(end)[0]
    return begin in text and (not content.strip() or NO_GPU in content)


def require_no_loss(text: str, block: str, content: str) -> None:
    """A filtered or stopped run must not quietly take the place of a whole one."""
    begin, end = markers(block)
    old, new = (part.count("\n|") for part in (text.partition(begin)[2].partition(end)[0], content))
    if new < old and not lacks_figures(text, block):
        raise ValueError(
            f"its block '{block}' has {old} table lines, and these sources make only {new}; "
            "add the missing runs, or give --shrink to replace it anyway"
        )


def rewritten(page: Path, measured: Blocks, unmeasured: Blocks, may_shrink: bool) -> str:
    text = page.read_text(encoding="utf-8")
    stand_ins = {block: content for block, content in unmeasured.items() if lacks_figures(text, block)}
    try:
        for block, content in measured.items():
            if not may_shrink:
                require_no_loss(text, block, content)
        for block, content in (stand_ins | measured).items():
            text = with_block(text, block, content)
    except ValueError as error:
        raise ValueError(f"{page}: {error}") from error
    return text


def draw_chart(results: Results, device: str) -> str:
    """Imports matplotlib only now, so that a machine without it can still print the tables."""
    if find_spec("matplotlib") is None:
        raise ValueError("the chart needs matplotlib; pip install matplotlib, or leave --page out")
    from reporting.chart import draw

    return draw(results, device)


def update(page: Path, targets: Path, figures: Figures, may_shrink: bool) -> list[str]:
    """Returns the names of the blocks that got figures. Writes nothing if either page is refused."""
    files = {}
    tables = {"gpu training": figures.training, "gpu python": figures.python}
    verdicts = {block: content for block, content in tables.items() if content}
    measured = {block: without_column(content, "Target") for block, content in verdicts.items()}
    for device, block in BLOCKS.items():
        if (results := figures.machines.on(device)).covers(device):
            chart = page.with_name(page.stem + ("-gpu.svg" if device == "cuda" else ".svg"))
            files[chart] = draw_chart(results, device)
            sections = [
                f"![Each contender's time as a multiple of snugbatch's]({chart.name})",
                f"Measured on {results.hardware}.",
                *cut_short(results),
                *device_tables(results, device),
                *failures(figures, device),
            ]
            measured[block] = "\n\n".join(sections)
            verdicts[block] = "\n\n".join([*cut_short(results), *targets_table(results, device)])

    files[page] = rewritten(page, measured, NO_RESULTS, may_shrink)
    files[targets] = rewritten(targets, verdicts, NO_VERDICTS, may_shrink)
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
    return list(measured)
