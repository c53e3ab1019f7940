"""Counts what the CUDA kernels do on a simulator, and prints Markdown tables. Counts are not times."""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SECTOR_BYTES = 32
ARCHITECTURE = "sm_90"

# The words are the program's: lengths, layout, objective and size.
BATCHES = {
    "Padded ids and mask, rows of 256": "256 padded none large",
    "The same, rows of 512": "512 padded none large",
    "The same, rows of 4,096": "4096 padded none large",
    "The same, `short`": "short padded none large",
    "Flat ids and positions, `documents`": "documents flat none large",
    "Packed ids and positions, `documents`": "documents packed none large",
    "Padded, causal, rows of 512": "512 padded causal large",
    "Padded, masked, rows of 512": "512 padded masked large",
    "Padded, 32 batches of 32 `short` rows": "short padded none step",
}
WAYS = {
    "`restore_tokens`": "restore",
    "`restore_tokens`, backward": "scatter",
    "`unpad`": "unpad",
    "`unpad`, backward": "pad_again",
}


@dataclass(frozen=True)
class Run:
    items: int  # Cells or examples.
    kernels: list[dict[str, Any]]
    totals: dict[str, int]

    def sectors(self) -> int:
        kinds = ("global_loads", "global_stores", "global_atomics")
        return sum(kernel[kind]["sectors"] for kernel in self.kernels for kind in kinds)


@dataclass(frozen=True)
class Simulation:
    simulator: str
    program: str

    def run(self, words: str) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            command = [self.simulator, "--report", str(report), self.program, *words.split()]
            items = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            counters = json.loads(report.read_text())
            return Run(items, counters["kernels"], counters)

    def one_call(self, words: str) -> list[str]:
        """The waits, copies and launches that a second call adds."""
        one, two = (self.run(f"{words} {calls}").totals for calls in (1, 2))
        copies = [name for name in one if name.endswith("copies")]
        return [
            str(sum(two[name] - one[name] for name in names))
            for names in (["synchronisations"], copies, ["launches"])
        ]


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*names: str) -> str:
    return f"{row(*names)}\n|{'---|' * len(names)}"


def used_share(traffic: dict[str, int]) -> str:
    return f"{traffic['bytes'] / (SECTOR_BYTES * traffic['sectors']):.1%}"


def collate_table(simulation: Simulation) -> Iterator[str]:
    yield heading("Batch", "Instructions a cell", "With idle lanes", "Stores used", "Loads used")
    for name, words in BATCHES.items():
        run = simulation.run(f"collate {words}")
        (kernel,) = (kernel for kernel in run.kernels if "collate_kernel" in kernel["name"])
        yield row(
            name,
            f"{kernel['thread_instructions'] / run.items:.1f}",
            f"{32 * kernel['warp_instructions'] / run.items:.1f}",
            used_share(kernel["global_stores"]),
            used_share(kernel["global_loads"]),
        )


def frame_table(simulation: Simulation) -> Iterator[str]:
    yield heading("A batch of 32", "Waits", "Copies", "Launches", "Stores used", "Loads used")
    for name, values in {
        "Waveforms of float32": 1,
        "Frames of 80 float32": 80,
        "Frames of 13 float32": 13,
    }.items():
        (kernel,) = (
            each for each in simulation.run(f"frames {values} 1").kernels if "frame_kernel" in each["name"]
        )
        shares = (used_share(kernel[kind]) for kind in ("global_stores", "global_loads"))
        yield row(name, *simulation.one_call(f"frames {values}"), *shares)


def plan_table(simulation: Simulation) -> Iterator[str]:
    yield heading("Work", "Sectors an example", "÷ the bare sort")
    sort = simulation.run("sort")
    bare = sort.sectors() / sort.items
    yield row("`cub::DeviceRadixSort::SortPairs`", f"{bare:.2f}", "1×")
    for limit in ("batch_size", "max_tokens"):
        # The difference leaves out the corpus and the loader's construction.
        one, two = (simulation.run(f"plan {limit} {epochs}") for epochs in (1, 2))
        sectors = (two.sectors() - one.sectors()) / two.items
        yield row(f"A plan with `{limit}`", f"{sectors:.2f}", f"{sectors / bare:.2f}×")


def mix_table(simulation: Simulation) -> Iterator[str]:
    yield heading("A mixed epoch", "Waits", "Copies", "Launches")
    for layout in ("padded", "concatenated"):
        yield row(layout.capitalize(), *simulation.one_call(f"mix {layout}"))


def micro_table(simulation: Simulation) -> Iterator[str]:
    yield heading("8 requests, as", "Waits", "Copies", "Launches")
    yield row("Lists on the host", *simulation.one_call("micro host"))
    yield row("Padded rows and their mask on the GPU", *simulation.one_call("micro gpu"))


def way_back_table(simulation: Simulation) -> Iterator[str]:
    yield heading("Call", "Bytes an entry", "Waits", "Copies", "Launches", "Stores used", "Loads used")
    for name, way in WAYS.items():
        for entry_bytes in ("2", "4", "256"):
            words = f"back {way} {entry_bytes}"
            (kernel,) = (
                each for each in simulation.run(f"{words} 1").kernels if "collate" not in each["name"]
            )
            shares = (used_share(kernel[kind]) for kind in ("global_stores", "global_loads"))
            yield row(name, entry_bytes, *simulation.one_call(words), *shares)


def register_table(build: Path) -> Iterator[str]:
    yield heading("File", "Kernels", f"Registers, {ARCHITECTURE}", "Bytes spilled")
    for source in sorted((ROOT / "kernels/cuda").glob("*.cu")):
        with tempfile.TemporaryDirectory() as folder:
            command = ["nvcc", "-std=c++20", "-O3", "-DNDEBUG", "--fmad=false", f"-arch={ARCHITECTURE}"]
            command += ["-Xptxas=-v", f"-I{ROOT / 'kernels'}", f"-I{ROOT / 'include'}"]
            command += [f"-I{build / 'generated'}", "-cubin", str(source)]
            log = subprocess.run(command, check=True, cwd=folder, stderr=subprocess.PIPE, text=True).stderr
        if registers := [int(count) for count in re.findall(r"Used (\d+) registers", log)]:
            spilled = sum(int(count) for count in re.findall(r"(\d+) bytes spill stores", log))
            span = f"{min(registers)} to {max(registers)}"
            yield row(f"`{source.name}`", str(len(registers)), span, str(spilled))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator", help="runs a CUDA program, and writes its counters to --report FILE")
    parser.add_argument("program", help="the built snugbatch_counts")
    arguments = parser.parse_args()
    simulation = Simulation(arguments.simulator, arguments.program)
    build = Path(arguments.program).resolve().parents[1]
    counted = (collate_table, frame_table, plan_table, mix_table, micro_table, way_back_table)
    for table in (*(each(simulation) for each in counted), register_table(build)):
        for line in table:
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
