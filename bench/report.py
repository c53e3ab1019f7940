"""Turns the files of bench/gpu-check and snugbatch_bench into Markdown tables and charts."""

import argparse
import os
import sys
from pathlib import Path

from reporting import page
from reporting.runs import Figures, records_under


def read(source: Path, figures: Figures) -> None:
    if not source.is_dir():
        figures.machines.read(source.read_text(encoding="utf-8"))
        return
    for folder, record in records_under(source):
        figures.read(folder, record, gpu_only=True)
        if failed := [step["name"] for step in record["steps"] if step["verdict"] == "FAILED"]:
            print(f"{folder}: warning: this run failed in {', '.join(failed)}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources",
        type=Path,
        nargs="+",
        metavar="SOURCE",
        help="a folder with runs of bench/gpu-check, for the GPU's figures, or a file from snugbatch_bench"
        " --benchmark_out=FILE. Those from one machine count as repetitions; of several machines, each"
        " device's figures come from the last that has any",
    )
    parser.add_argument(
        "--page",
        type=Path,
        help="instead of printing, rewrite this page's marked blocks that the sources have figures for,"
        " and put the charts beside it. This needs matplotlib",
    )
    parser.add_argument(
        "--targets",
        type=Path,
        help="the page of targets, which --page rewrites too. Default: ../bench/targets.md from that page",
    )
    parser.add_argument("--shrink", action="store_true", help="let --page replace a block with fewer rows")
    arguments = parser.parse_args()

    figures = Figures()
    for source in arguments.sources:
        try:
            read(source, figures)
        except (OSError, ValueError) as error:
            sys.exit(f"{source}: {error}")
        except (KeyError, TypeError) as error:
            sys.exit(f"{source}: give the output of snugbatch_bench, or a folder of gpu-check's ({error!r})")

    if not (text := page.render(figures)):
        sys.exit("these sources hold no figures; add a run of gpu-check's bench, example or python part")
    if arguments.page is None:
        print(text)
        return
    targets = arguments.targets or Path(os.path.normpath(arguments.page.parent / "../bench/targets.md"))
    try:
        blocks = page.update(arguments.page, targets, figures, arguments.shrink)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"{arguments.page} and {targets}: new figures in {', '.join(blocks) or 'no block'}")


if __name__ == "__main__":
    main()
