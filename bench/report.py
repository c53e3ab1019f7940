"""Turns the JSON of snugbatch_bench into Markdown tables and a chart."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from reporting.chart import draw
from reporting.results import DEVICES, Machines
from reporting.tables import device_tables
from reporting.targets import targets_table
from reporting.text import NO_GPU

BEGIN, END = "<!-- report.py: begin -->", "<!-- report.py: end -->"


def sections(machines: Machines) -> Iterator[str]:
    if not all(results.whole for results in machines.all.values()):
        yield "**A run was cut short, so rows are missing.**"
    yield (
        f"- GPU figures: {machines.on('cuda').hardware or NO_GPU}.\n"
        f"- CPU figures: {machines.on('cpu').hardware or 'not measured'}."
    )
    yield from targets_table(machines)
    for device in DEVICES:
        yield from device_tables(machines.on(device), device)
    errors = [
        f"- `{name}`: {why}" for results in machines.all.values() for name, why in results.errors.items()
    ]
    if errors:
        yield "### Failed\n\n" + "\n".join(errors)


def render(machines: Machines) -> str:
    return "\n\n".join(sections(machines))


def update_page(page: Path, machines: Machines) -> None:
    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"it needs the lines {BEGIN} and {END}, in that order")
    chart = page.with_suffix(".svg")
    image = f"![Each contender's time as a multiple of snugbatch's]({chart.name})"
    text = "\n\n".join([before + BEGIN, image, render(machines), END + after])
    chart.write_text(draw(machines), encoding="utf-8")
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "json",
        type=Path,
        nargs="+",
        help="written by snugbatch_bench --benchmark_out=FILE. Files from one machine count as repetitions;"
        " of several machines, each device's figures come from the last that has any",
    )
    parser.add_argument(
        "--page",
        type=Path,
        help=f"instead of printing, rewrite this page from {BEGIN} to {END}, and put the chart beside it",
    )
    arguments = parser.parse_args()

    machines = Machines()
    for path in arguments.json:
        try:
            machines.read(path.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            sys.exit(f"{path}: {error}")
        except (KeyError, TypeError) as error:
            sys.exit(f"{path}: this is not the output of snugbatch_bench ({error!r})")

    if arguments.page is None:
        print(render(machines))
        return
    try:
        update_page(arguments.page, machines)
    except (OSError, ValueError) as error:
        sys.exit(f"{arguments.page}: {error}")


if __name__ == "__main__":
    main()
