"""The blocks of the manual's page. Each has one source, so new figures for one leave the others alone."""

from collections.abc import Iterator
from pathlib import Path

from reporting.chart import draw
from reporting.results import DEVICES, Results
from reporting.runs import NO_PYTHON, NO_TRAINING, Figures
from reporting.tables import device_tables
from reporting.targets import targets_table
from reporting.text import NO_GPU

BLOCKS = {"cuda": "gpu", "cpu": "cpu"}


def markers(block: str) -> tuple[str, str]:
    return f"<!-- report.py: begin {block} -->", f"<!-- report.py: end {block} -->"


def device_sections(results: Results, device: str) -> Iterator[str]:
    if not results.whole:
        yield "**A run was cut short, so rows are missing.**"
    yield from targets_table(results, device)
    yield from device_tables(results, device)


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
            sections += device_sections(results, device)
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


def update(page: Path, figures: Figures, may_shrink: bool) -> list[str]:
    """Returns the names of the blocks that got figures."""
    charts = {}
    contents = {"gpu training": figures.training, "gpu python": figures.python}
    for device, block in BLOCKS.items():
        if (results := figures.machines.on(device)).covers(device):
            chart = page.with_name(page.stem + ("-gpu.svg" if device == "cuda" else ".svg"))
            charts[chart] = draw(results, device)
            image = f"![Each contender's time as a multiple of snugbatch's]({chart.name})"
            sections = [image, *device_sections(results, device), *failures(figures, device)]
            contents[block] = "\n\n".join(sections)
    measured = {block: content for block, content in contents.items() if content}

    text = page.read_text(encoding="utf-8")
    for block, content in measured.items():
        if not may_shrink:
            require_no_loss(text, block, content)
    unmeasured = {
        "gpu": next(targets_table(Results(), "cuda")),
        "gpu training": NO_TRAINING,
        "gpu python": NO_PYTHON,
    }
    # Until they are measured, the GPU's blocks still follow the targets.
    stand_ins = {block: content for block, content in unmeasured.items() if lacks_figures(text, block)}
    for block, content in (stand_ins | measured).items():
        text = with_block(text, block, content)
    for path, content in (charts | {page: text}).items():
        path.write_text(content, encoding="utf-8")
    return list(measured)
