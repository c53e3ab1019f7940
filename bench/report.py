"""Turns the JSON of snugbatch_bench into Markdown tables."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
DEVICES = {"cuda": "GPU", "cpu": "CPU, one thread"}
RECIPES = ("batch_size", "max_tokens", "flat", "packed")
RIVALS = {"host": "tuned host collator", "pad_sequence": "`pad_sequence`", "aten": "ATen on the device"}
ABSENT = "–"

Name = tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    seconds: float
    bytes_moved: float


class Results:
    """Times by name, such as ("plan", "cpu", "short", "10000", "flat"). Of repetitions, the median."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.context: dict[str, Any] = document["context"]
        if "gpu" not in self.context:
            raise ValueError("this is not the output of snugbatch_bench")
        if "cudasim" in self.context["gpu"]:
            raise ValueError("these times are from a simulator, and say nothing about a GPU")

        self.errors: dict[str, str] = {}
        runs: dict[Name, list[Timing]] = defaultdict(list)
        for run in document["benchmarks"]:
            name = tuple(
                part for part in run["run_name"].split("/") if ":" not in part and part != "manual_time"
            )
            if run.get("error_occurred"):
                self.errors["/".join(name)] = run["error_message"]
            elif run["run_type"] == "iteration" or run["aggregate_name"] == "median":
                seconds = run["real_time"] * SECONDS[run["time_unit"]]
                runs[name].append(Timing(seconds, run.get("read", 0) + run.get("written", 0)))
        self.timings = {
            name: Timing(statistics.median(run.seconds for run in repeats), repeats[0].bytes_moved)
            for name, repeats in runs.items()
        }

    def seconds(self, *name: str) -> float | None:
        timing = self.timings.get(name)
        return timing.seconds if timing else None

    def gigabytes_per_second(self, *name: str) -> float | None:
        timing = self.timings.get(name)
        return timing.bytes_moved / timing.seconds / 1e9 if timing else None

    def cases(self, suite: str, device: str) -> list[Name]:
        """The two axes before the contender, in the order that they ran."""
        return list(dict.fromkeys(name[-3:-1] for name in self.timings if name[:2] == (suite, device)))


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ABSENT
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f}{unit}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    if seconds >= 1:
        return number(seconds, " s")
    return number(seconds * 1e3, " ms") if seconds >= 1e-3 else number(seconds * 1e6, " µs")


def ratio(top: float | None, bottom: float | None) -> str:
    return number(top / bottom, "×") if top and bottom else ABSENT


def table(title: str, note: str, rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """A titled table, less the columns that hold nothing. Nothing at all if there are no rows."""
    if not rows:
        return
    columns = [column for column in rows[0] if any(row[column] != ABSENT for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    yield f"### {title}\n\n{note}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plan_rows(results: Results, device: str) -> list[dict[str, str]]:
    rows = []
    for lengths, count in results.cases("plan", device):
        ours = {recipe: results.seconds("plan", device, lengths, count, recipe) for recipe in RECIPES}
        if not any(ours.values()):
            continue
        padded = min(filter(None, (ours["batch_size"], ours["max_tokens"])), default=None)
        std_sort = results.seconds("plan", "cpu", lengths, count, "std_sort")
        aten_sort = results.seconds("plan", device, lengths, count, "aten_sort")
        cub_sort = results.seconds("plan", device, lengths, count, "cub_sort")
        rows.append(
            {
                "lengths": lengths,
                "examples": f"{int(count):,}",
                **{f"`{recipe}`": duration(seconds) for recipe, seconds in ours.items()},
                "packed ÷ padded": ratio(ours["packed"], padded),
                "`std::sort` ÷ ours": ratio(std_sort, ours["batch_size"]),
                "`at::sort` ÷ ours": ratio(aten_sort, ours["batch_size"]),
                "ours ÷ CUB": ratio(ours["batch_size"], cub_sort),
                "`max_tokens` ÷ CUB": ratio(ours["max_tokens"], cub_sort),
            }
        )
    return rows


def construct_rows(results: Results, device: str) -> list[dict[str, str]]:
    titles = {recipe: f"`{recipe}`" for recipe in RECIPES} | {"packed_131072": "`packed`, rows of 131,072"}
    return [
        {"lengths": lengths, "examples": f"{int(count):,}"}
        | {
            title: duration(results.seconds("construct", device, lengths, count, recipe))
            for recipe, title in titles.items()
        }
        for lengths, count in results.cases("construct", device)
    ]


def collate_rows(results: Results, device: str) -> list[dict[str, str]]:
    copy = results.gigabytes_per_second("collate", device, "large", "padded", "none", "copy")
    rows = []
    for layout, objective in results.cases("collate", device):
        step, large = (("collate", device, size, layout, objective) for size in ("step", "large"))
        our_step, our_large = results.seconds(*step, "snugbatch"), results.seconds(*large, "snugbatch")
        rate = results.gigabytes_per_second(*large, "snugbatch")
        rows.append(
            {
                "layout": layout,
                "objective": objective,
                "32 short rows": duration(our_step),
                "host ÷ ours": ratio(results.seconds(*step, "host"), our_step),
                "64 MB": duration(our_large),
                "host ÷ ours, 64 MB": ratio(results.seconds(*large, "host"), our_large),
                "GB/s": number(rate),
                "of a copy": f"{rate / copy:.0%}" if rate and copy else ABSENT,
            }
        )
    return rows


def rival_rows(results: Results, device: str) -> list[dict[str, str]]:
    rows = []
    for rival, title in RIVALS.items():
        cells = {}
        for size, heading in (("step", "32 short rows"), ("large", "64 MB")):
            case = ("collate", device, size, "padded", "none")
            theirs = results.seconds(*case, rival)
            cells[heading] = duration(theirs)
            cells[f"÷ ours, {heading}"] = ratio(theirs, results.seconds(*case, "snugbatch"))
        if any(cell != ABSENT for cell in cells.values()):
            rows.append({"rival": title} | cells)
    return rows


def sections(results: Results) -> Iterator[str]:
    yield "GPU: {gpu}. CPU: {cpu}. Torch {torch}.".format_map(results.context)
    for device, where in DEVICES.items():
        yield from table(
            f"Plan an epoch ({where})",
            '"Ours" is the `batch_size` column, and "padded" the faster of the first two.',
            plan_rows(results, device),
        )
        yield from table(
            f"Construct a loader ({where})", "Once for each loader.", construct_rows(results, device)
        )
        yield from table(
            f"Collate a batch ({where})",
            '"Host" is a tuned host collator making the same batches. GB/s counts bytes read and written.',
            collate_rows(results, device),
        )
        yield from table(f"Rivals ({where})", "Padded ids and mask.", rival_rows(results, device))
    if results.errors:
        yield "### Failed\n\n" + "\n".join(f"- `{name}`: {error}" for name, error in results.errors.items())


def parse(text: str) -> tuple[dict[str, Any], bool]:
    """The document, and whether it is whole. That of a run that was stopped keeps its finished benchmarks."""
    try:
        return json.loads(text), True
    except json.JSONDecodeError:
        finished, _, _ = text.rpartition("\n    }")
        if not finished:
            raise
        return json.loads(finished + "}]}"), False


def render(text: str) -> str:
    document, whole = parse(text)
    warning = [] if whole else ["**The run was cut short, so rows are missing.**"]
    return "\n\n".join([*warning, *sections(Results(document))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file written by snugbatch_bench --benchmark_out=FILE")
    path = parser.parse_args().json
    try:
        print(render(path.read_text(encoding="utf-8")))
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")
    except (KeyError, TypeError) as error:
        sys.exit(f"{path}: this is not the output of snugbatch_bench ({error!r})")


if __name__ == "__main__":
    main()
