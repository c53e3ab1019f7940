"""What the comparisons share: inputs, the clock and the result."""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

import snugbatch

Lengths = NDArray[np.int64]


@dataclass(frozen=True)
class Setting:
    device: torch.device
    short: Lengths
    """Lengths to draw from for steps and plans."""
    long: Lengths
    """Likewise for packing."""
    scale: float
    """Of the numbers of examples."""
    rounds: int

    def draw(self, lengths: Lengths, count: int) -> Lengths:
        return np.random.default_rng(0).choice(lengths, max(64, int(count * self.scale)))

    def race(self, *contenders: Callable[[], Any]) -> list[float]:
        """The best time of each. They take turns, so that a busy spell of the machine falls on all."""
        best = [float("inf")] * len(contenders)
        for _ in range(self.rounds):
            for number, contender in enumerate(contenders):
                best[number] = min(best[number], self.time(contender))
        return best

    def time(self, work: Callable[[], Any]) -> float:
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def setting_from_flags(description: str | None, lengths: Lengths) -> Setting:
    """For a program whose only flags are --device and --rounds. It then runs on one thread."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    return Setting(torch.device(arguments.device), lengths, lengths, scale=1, rounds=arguments.rounds)


@dataclass(frozen=True)
class Result:
    work: str
    rival: str
    our_seconds: float
    rival_seconds: float
    target: float | None = None
    note: str = ""


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def log_normal(median: float, sigma: float, longest: int) -> Lengths:
    drawn = np.random.default_rng(0).lognormal(np.log(median), sigma, 100_000)
    return np.clip(drawn.round(), 3, longest).astype(np.int64)


def rows_with(lengths: Lengths) -> pa.LargeListArray:
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    ids = np.random.default_rng(0).integers(5, 30_000, offsets[-1], dtype=np.int32)
    return pa.LargeListArray.from_arrays(offsets, ids)


def first_batch(loader: snugbatch.Loader) -> snugbatch.Batch:
    """Plans the next epoch."""
    loader.set_epoch(loader.epoch + 1)
    return next(iter(loader))


def drain(batches: snugbatch.Loader) -> None:
    """An epoch, with its plan. As in training, each batch is held until the next has come."""
    for _ in batches:
        pass


def require_each_once(numbers: Sequence[int] | NDArray[Any], count: int, who: str) -> None:
    if not np.array_equal(np.bincount(numbers, minlength=count), np.ones(count)):
        raise AssertionError(f"{who} did not give each example once")


def example_ids(loader: snugbatch.Loader) -> NDArray[np.int64]:
    return torch.cat([batch.example_ids for batch in loader]).cpu().numpy()
