"""Trains a small transformer with each way of batching, and prints a Markdown table of what it learned.

    python3 bench/python/learning.py classify sst2_train --seeds 12 --target 81
    python3 bench/python/learning.py causal wikitext2 --seeds 14 --target 3.85

Every way trains for one epoch on one CPU thread. Times are the process's CPU time, without evaluation.
Each run's held-out qualities go to standard error. bench/README.md has the method.
"""

import argparse
import sys
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from learning_tasks import Task, classification, language_modelling
from scipy import stats  # type: ignore[import-untyped]
from torch.nn.functional import cross_entropy

import snugbatch

TASKS = {"classify": classification, "causal": language_modelling}
WAYS = ("random", "flat", "grouped", "budget", "constant divisor")
TURNS = 10
WARM_UP = 0.1


@dataclass(frozen=True)
class Point:
    seconds: float
    quality: float


class Run:
    """One model's epoch, which can be trained a part at a time."""

    def __init__(self, task: Task, way: str, seed: int, target: float) -> None:
        self.task = task
        self.target = target
        self.loader = task.loader(seed=seed, **loader_options(task, way, seed))
        self.divisor = len(task.all_labels()) / len(self.loader) if way == "constant divisor" else None
        self.model = task.model(seed)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.steps = 0
        self.seconds = 0.0
        self.curve = [Point(0, task.quality(self.model))]

    def seconds_to_target(self) -> float | None:
        return seconds_to(self.target, self.curve, lower_is_better=self.task.causal)

    def train_until(self, share: float) -> None:
        start = time.process_time()
        while self.steps < round(share * len(self.loader)):
            self.step(self.loader.next())
        self.seconds += time.process_time() - start
        if share == 1 or self.seconds_to_target() is None:
            self.curve.append(Point(self.seconds, self.task.quality(self.model)))

    def step(self, batch: snugbatch.Batch) -> None:
        progress = (self.steps + 0.5) / len(self.loader)
        schedule = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        self.optimizer.param_groups[0]["lr"] = self.task.learning_rate * schedule
        total = cross_entropy(self.model(batch), self.task.labels(batch), reduction="sum")
        torch.autograd.backward(total / (self.divisor or max(batch.labels_in_step, 1)))
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1


def loader_options(task: Task, way: str, seed: int) -> dict[str, Any]:
    if way == "random":
        return {"batch_size": task.batch_size, "group_by_length": False}
    if way == "flat":
        return {"batch_size": task.batch_size, "layout": "flat"}
    # The constant divisor goes with the grouping whose steps have unequal numbers of labels.
    if way == "budget" or (way == "constant divisor" and not task.causal):
        return {"max_tokens": equal_budget(task, seed)}
    return {"batch_size": task.batch_size}


def equal_budget(task: Task, seed: int) -> int:
    """The `max_tokens` at which an epoch first has no more steps than with the task's `batch_size`."""
    steps = len(task.loader(batch_size=task.batch_size))
    budgets = range(task.longest(), task.longest() * task.batch_size + 1)
    place = bisect_left(budgets, True, key=lambda each: len(task.loader(max_tokens=each, seed=seed)) <= steps)
    return budgets[place]


def train(task: Task, seed: int, target: float) -> dict[str, Run]:
    """The ways take turns, so that a busy spell of the machine falls on all."""
    runs = {way: Run(task, way, seed, target) for way in WAYS}
    for turn in range(1, TURNS + 1):
        for run in runs.values():
            run.train_until(turn / TURNS)
    for way, run in runs.items():
        curve = ", ".join(f"{point.quality:.4f} at {point.seconds:.2f} s" for point in run.curve[1:])
        print(f"Seed {seed}, {way}, {run.steps} steps: {curve}", file=sys.stderr)
    return runs


def require_separation(task: Task, model: torch.nn.Module) -> None:
    """The same examples must get the same logits in a flat batch as in a padded one."""
    logits = []
    for layout in ("flat", "padded"):
        batch = task.loader(layout=layout, batch_size=task.batch_size, group_by_length=False).next()
        logits.append(model(batch)[task.labels(batch) >= 0])
    torch.testing.assert_close(logits[0], logits[1], rtol=0, atol=1e-4)


def paired_interval(values: Sequence[float], baseline: Sequence[float]) -> tuple[float, float, float]:
    """The mean difference, and the ends of its 95% interval by Student's t."""
    differences = np.subtract(values, baseline)
    mean = float(differences.mean())
    margin = float(stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences))
    return mean, mean - margin, mean + margin


def seconds_to(target: float, curve: Sequence[Point], lower_is_better: bool) -> float | None:
    """When the curve, drawn with straight lines, first reaches the target."""
    sign = -1 if lower_is_better else 1
    if sign * curve[0].quality >= sign * target:
        return 0
    for before, after in pairwise(curve):
        if sign * after.quality >= sign * target:
            share = (target - before.quality) / (after.quality - before.quality)
            return before.seconds + share * (after.seconds - before.seconds)
    return None


def cells(task: Task, runs: Sequence[Run], baseline: Sequence[Run]) -> list[str]:
    final, expected = ([run.curve[-1].quality for run in each] for each in (runs, baseline))
    scale, unit = (100 / fmean(expected), "%") if task.causal else (1, "")
    mean, low, high = (f"{scale * each:+.2f}{unit}" for each in paired_interval(final, expected))
    reached = [seconds for run in runs if (seconds := run.seconds_to_target()) is not None]
    missed = "" if len(reached) == len(runs) else f", in {len(reached)} of {len(runs)} runs"
    return [
        f"{fmean(run.steps for run in runs):,.0f}",
        f"{fmean(run.loader.report().efficiency for run in runs):.1%}",
        f"{fmean(final):.3f}" if task.causal else f"{fmean(final):.2f}%",
        "" if runs is baseline else f"{mean} ({low} to {high})",
        f"{fmean(run.seconds for run in runs):.1f} s",
        f"{fmean(reached):.1f} s{missed}" if reached else "never",
    ]


def print_table(task: Task, runs: dict[str, list[Run]], target: float) -> None:
    measure = "Loss" if task.causal else "Accuracy"
    print(
        f"{(~task.is_held_out).sum():,} training and {task.is_held_out.sum():,} held-out examples, "
        f"{len(runs['random'])} seeds. {measure} from the labels' frequencies: {task.trivial_quality():.3f}\n"
    )
    print(
        f"| Way | Steps | Efficiency | {measure} | Difference (95% interval) | Epoch | Time to {target:g} |"
    )
    print("|---" * 7 + "|")
    for way in runs:
        print(f"| {way} | {' | '.join(cells(task, runs[way], runs['random']))} |")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("corpus", type=Path, help="it has input_ids; to classify, also a label")
    parser.add_argument("--target", type=float, required=True, help="the loss, or accuracy in %%, to reach")
    parser.add_argument("--seeds", type=int, default=10, help="runs of each way (%(default)s)")
    flags = parser.parse_args()
    if flags.seeds < 2:
        parser.error("an interval needs --seeds of 2 or more")
    return flags


def main() -> None:
    flags = parse()
    torch.set_num_threads(1)
    task = TASKS[flags.task](snugbatch.load(flags.corpus))
    require_separation(task, task.model(seed=0))
    seeds = [train(task, seed, flags.target) for seed in range(flags.seeds)]
    print_table(task, {way: [runs[way] for runs in seeds] for way in WAYS}, flags.target)


if __name__ == "__main__":
    main()
