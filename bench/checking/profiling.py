"""The `profile` part: Nsight Compute on one launch of each hot kernel."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from checking.building import BENCH, built
from checking.commands import Command
from checking.context import Context
from checking.steps import FailureError, Outcome, SkipError, Step, passed

REFUSAL = re.compile(
    r"ERR_NVGPU\w*|(Failed to initialize the profiler|Profiling is not supported"
    r"|Profiling failed because a driver resource).*"
)


@dataclass(frozen=True)
class Launch:
    kernel: str
    benchmark: str
    earlier: int
    """Launches of the kernel to pass over."""


LAUNCHES = {
    "64 MB": Launch("collate_kernel", "collate/cuda/large/padded/none/snugbatch/", 3),
    "64 MB, masked": Launch("collate_kernel", "collate/cuda/large/padded/masked/snugbatch/", 3),
    "the cut": Launch("cut_tiles_kernel", "plan/cuda/short/10000000/max_tokens/", 1),
}


def run_ncu(context: Context, title: str, refusals: list[str]) -> Outcome:
    if refusals:
        raise SkipError(refusals[0])
    launch = LAUNCHES[title]
    command: Command = [
        *("ncu", "--set", "full", "--print-details", "all", "--kernel-name", f"regex:{launch.kernel}"),
        *("--clock-control", "none"),  # The card may be shared, so its clocks stay as they are.
        *("--launch-skip", str(launch.earlier), "--launch-count", "1"),
        *(built(BENCH), f"--benchmark_filter=^{launch.benchmark}"),
    ]
    done = context.runner.run(command, 45)
    if refusal := REFUSAL.search(done.text):
        refusals.append(f"ncu cannot read this GPU's counters: {refusal[0]}")
        raise SkipError(refusals[0])
    if "Section: " not in done.require_success():
        raise FailureError(f"ncu met no launch of {launch.kernel} in {launch.benchmark}")
    with (context.out / "profile.txt").open("a", encoding="utf-8") as file:
        file.write(f"# {title}\n\n{done.text}\n")
    return passed("in profile.txt")


def profile(context: Context) -> Iterator[Step]:
    obstacle = context.machine.without_real_gpu
    if not shutil.which("ncu"):
        obstacle = "ncu is not on PATH; Nsight Compute has it"
    refusals: list[str] = []
    for title in LAUNCHES:
        action = partial(run_ncu, context, title, refusals)
        yield Step(f"profile: {title}", action, (BENCH,), obstacle, "profile.txt")
