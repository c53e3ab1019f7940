"""Reads the folders that bench/gpu-check writes."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reporting.results import Machines
from reporting.text import ABSENT, number, percent, table

RECORD = "check.json"
TRAINING_TARGET = 2


@dataclass
class Figures:
    """Of several runs, benchmarks add up. The other tables come from the last run that has them."""

    machines: Machines = field(default_factory=Machines)
    training: str = ""
    python: str = ""

    def read(self, folder: Path, record: dict[str, Any], gpu_only: bool) -> None:
        """The record says which files are this run's: the folder may hold older ones."""
        verdicts = {step["file"]: step["verdict"] for step in record["steps"] if step["file"]}
        paths = (folder / name for name in verdicts)
        texts = {path.name: path.read_text(encoding="utf-8") for path in paths if path.exists()}
        if "bench.json" in texts:
            with contextlib.suppress(json.JSONDecodeError):  # It was stopped before its first result.
                self.machines.read(texts["bench.json"], gpu_only)
        if "example.json" in texts and verdicts["example.json"] == "passed":
            self.training = training_table(json.loads(texts["example.json"]), record["hardware"])
        rows = [line for line in texts.get("python.md", "").splitlines() if line.startswith("|")]
        if rows[2:]:
            self.python = f"On {record['hardware']}:\n\n" + "\n".join(rows)


def records_under(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each run's folder and record, oldest first."""
    found = [(path.parent, json.loads(path.read_text(encoding="utf-8"))) for path in folder.rglob(RECORD)]
    if not found:
        raise ValueError(f"it holds no {RECORD}; give a folder that bench/gpu-check wrote")
    for place, record in sorted(found, key=lambda each: each[1]["started"]):
        if record["rehearsal"]:
            raise ValueError(
                f"{place / RECORD} is from a simulator or a rehearsal, and says nothing about a GPU; "
                "give only runs from a real one"
            )
        yield place, record


def training_table(ways: list[dict[str, Any]], hardware: str) -> str:
    """`ways` is the output of train_classifier --json, whose last way is the library's."""
    ours = ways[-1]
    verdict = "met" if ours["speed_up"] >= TRAINING_TARGET else "**missed**"
    rows = [
        {
            "Way": way["way"].capitalize(),
            "Efficiency": percent(way["efficiency"]),
            "Examples a second": number(way["examples_per_second"]),
            "Speed-up": number(way["speed_up"], "×"),
            "Target": f"≥ {TRAINING_TARGET}×, {verdict}" if way is ours else ABSENT,
            "Accuracy": percent(way["accuracy"]),
        }
        for way in ways
    ]
    note = (
        f"One epoch of a transformer of width {ours['width']} and depth {ours['layers']}, "
        f"in steps of {ours['batch_size']} examples, on {hardware}."
    )
    return next(table("", note, rows))
