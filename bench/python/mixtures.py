"""Times the planning of mixes, against an unmixed plan and Megatron's blending rule. See bench/README.md."""

import argparse
import ctypes
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

import snugbatch

SOURCES = 1000
SHARDS = 4
LAYOUTS: dict[str, dict[str, Any]] = {
    "padded": {"batch_size": 32},
    "flat": {"max_tokens": 4096, "layout": "flat"},
    "packed": {"batch_size": 8, "max_length": 512, "layout": "packed"},
    "concatenated": {"batch_size": 8, "max_length": 512, "layout": "concatenated"},
}


def short_offsets(examples: int, seed: int) -> NDArray[np.int64]:
    """Of the benchmarks' `short` lengths."""
    lengths = np.random.default_rng(seed).lognormal(np.log(10.5), 0.7, examples).round().clip(3, 64)
    return np.concatenate([[0], lengths.astype(np.int64).cumsum()])


def blank(offsets: NDArray[np.int64]) -> snugbatch.Corpus:
    return snugbatch.Corpus(
        {"input_ids": pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.uint8))}
    )


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def plan_next_epoch(loader: snugbatch.Loader) -> None:
    loader.set_epoch(loader.epoch + 1)
    loader.next().example_ids.cpu()


def megatron_seconds(weights: NDArray[np.float64], samples: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "blend.so")
        subprocess.run(
            ["c++", "-O3", "-shared", "-fPIC", Path(__file__).with_name("blend.cpp"), "-o", library],
            check=True,
        )
        blend = ctypes.CDLL(str(library)).blend
    chosen, index = np.empty(samples, np.int16), np.empty(samples, np.int64)
    taken = seconds(
        partial(blend, weights.ctypes, len(weights), ctypes.c_int64(samples), chosen.ctypes, index.ctypes)
    )
    if np.abs(np.bincount(chosen, minlength=len(weights)) - weights * samples).max() > 2:
        raise RuntimeError("the blending rule missed its weights")
    return taken


def compare_plans(examples: int, device: str) -> None:
    weights = np.random.default_rng(0).uniform(0.2, 1.8, SOURCES)
    weights /= weights.sum()
    corpus = snugbatch.concat(
        {str(i): blank(short_offsets(examples // SOURCES, i)) for i in range(SOURCES)}
    ).to(device)
    rule = megatron_seconds(weights, examples)
    print(
        f"An epoch of {examples:,} examples from {SOURCES:,} sources on {device}. "
        f"Megatron's rule takes {rule:.1f} s.\n"
    )
    print("| Layout | Mixed, ms | Unmixed, ms | Mixed ÷ unmixed | Megatron ÷ mixed |\n|---|---|---|---|---|")
    for name, options in LAYOUTS.items():
        mixed = snugbatch.Loader(
            corpus, weights=dict(zip(corpus.sources, weights.tolist(), strict=True)), **options
        )
        plain = snugbatch.Loader(corpus, **options)
        report = mixed.report()
        drawn = np.array([source.tokens for source in report.sources.values()])
        if np.abs(drawn - weights * report.tokens).max() > 64:
            raise RuntimeError(f"the {name} mix missed its weights")
        turns = [[seconds(partial(plan_next_epoch, each)) for each in (mixed, plain)] for _ in range(7)]
        ours, unmixed = map(statistics.median, zip(*turns, strict=True))
        ratios = f"{ours / unmixed:.1f}× | {rule / ours:.0f}×"
        print(f"| {name} | {1e3 * ours:,.0f} | {1e3 * unmixed:,.1f} | {ratios} |")


def private_bytes() -> int:
    line = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon")
    )
    return int(line.split()[1]) * 1024


def start_training(folder: Path, tokens: int) -> tuple[float, float, float, int]:
    """In a new process: the seconds to open, make a loader and plan, and the private bytes after that."""
    torch.set_num_threads(1)
    snugbatch.Loader(snugbatch.Corpus([[1]]), batch_size=1).next()  # Torch sets itself up on first use.
    before, start = private_bytes(), time.perf_counter()
    corpus = snugbatch.concat(
        {str(i): snugbatch.load(folder / str(i), cache=folder / "scans") for i in range(SHARDS)}
    )
    opened = time.perf_counter()
    weights = {name: number + 1.0 for number, name in enumerate(corpus.sources)}
    loader = snugbatch.Loader(corpus, weights=weights, epoch_size=tokens, **LAYOUTS["concatenated"])
    made = time.perf_counter()
    plan = statistics.median(seconds(partial(plan_next_epoch, loader)) for _ in range(3))
    return opened - start, made - opened, plan, private_bytes() - before


def write_shards(folder: Path, examples: int) -> int:
    """Returns the number of tokens. They are zeros, in files with holes."""
    tokens = 0
    for shard in range(SHARDS):
        offsets = short_offsets(examples // SHARDS, shard)
        (own := folder / str(shard)).mkdir()
        np.save(own / "input_ids.offsets.npy", offsets)
        np.lib.format.open_memmap(own / "input_ids.npy", "w+", np.uint16, (int(offsets[-1]),))
        tokens += int(offsets[-1])
    return tokens


def compare_corpora(examples: int) -> None:
    drawn = examples // 10
    print(f"\nConcatenated epochs of {drawn:,} examples from mapped shards, once the scan is cached.\n")
    print(
        "| Examples in the corpus | Open, ms | Make the loader, ms | Plan an epoch, ms | Private MB |"
        "\n|---|---|---|---|---|"
    )
    for size in (examples, 10 * examples):
        with (
            tempfile.TemporaryDirectory() as name,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            tokens = write_shards(Path(name), size) * drawn // size
            pool.apply(start_training, (Path(name), tokens))  # Fills the cache.
            runs = [pool.apply(start_training, (Path(name), tokens)) for _ in range(3)]
        *times, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"| {size:,} | {' | '.join(f'{1e3 * each:,.0f}' for each in times)} | {memory / 1e6:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=10_000_000, help="in an epoch of the first table")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--parts", nargs="+", choices=("plans", "corpora"), default=("plans", "corpora"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if "plans" in arguments.parts:
        compare_plans(arguments.examples, arguments.device)
    if "corpora" in arguments.parts:
        compare_corpora(arguments.examples)


if __name__ == "__main__":
    main()
