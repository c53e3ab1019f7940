"""Builds, tests, sanitizes and times snugbatch on a GPU machine, with no network."""

import argparse
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

from checking import parts
from checking.building import built
from checking.commands import Runner
from checking.context import Context
from checking.machine import Machine, use_kit
from checking.record import Record
from checking.steps import FailureError, Outcome, SkipError, Step, Verdict

DEADLINE = 570  # Leaves a margin in ten minutes.

HELP = f"""\
Runs, each for ten minutes on 16 cores and useful alone:
  run1      test, example, headline, sweep and profile
  run2      sanitize and bench
  run3      wheel, trainer and python

Parts, by default test, sanitize, bench and example. Each builds what it needs, and a failure stops no other.
  build     only builds what the default parts run
  test      the CUDA tests, with the main job on SST-2
  example   train_classifier on SST-2, and train_causal               example.json
  headline  the benchmarks that have a target                         bench.json
  sweep     alternatives to the kernels' launch constants             sweep.md
  profile   ncu on the 64 MB collates and the cut                     profile.txt
  sanitize  CUDA tests under compute-sanitizer's four tools
  bench     every benchmark on the GPU                                bench.json
  wheel     the wheel's CUDA tests, under Torch's three allocators
  trainer   snugbatch.hf's Trainer and the Python examples
  python    the Python package's CUDA tests and times                 python.md
summary.md, check.json and check.log are written as results come. bench/report.py reads OUTDIR.

Exit status: 1 if a step failed, else 3 if a whole step was skipped, else 0. 2 is for a wrong command.

Environment. With a .gpu-kit/ from bench/gpu-check-pack, none is needed.
  CMAKE_PREFIX_PATH          where GoogleTest and Google Benchmark are, unless installed
  CUDAARCHS                  the architectures to build for (this machine's)
  SNUGBATCH_TEST_DATA        the folder with data/ and golden/
  SNUGBATCH_PYTHON           a Python with Torch, pytest, pyarrow, transformers and accelerate (python3)
  SNUGBATCH_TEST_FILTER      a --gtest_filter for test (*cuda*)
  SNUGBATCH_SANITIZE_FILTER  a --gtest_filter for sanitize
  SNUGBATCH_BENCH_FILTER     a --benchmark_filter for bench; '.' adds the CPU's
  SNUGBATCH_TIME_SCALE       multiplies each command's time limit (1)
  SNUGBATCH_DEADLINE         seconds for everything ({DEADLINE}, times the scale unless a run is named)
  SNUGBATCH_REQUIRE_CUDA     0 to try the parts on the CPU where there is no GPU (1)
"""


def positive(parser: argparse.ArgumentParser, variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isdecimal() and int(text)):
        parser.error(f"{variable} is '{text}', not a positive integer")
    return int(text)


def attempt(step: Step, runner: Runner) -> Outcome:
    try:
        if step.obstacle:
            raise SkipError(step.obstacle)
        runner.require_time()
        for target in step.targets:
            built(target)
        return step.action()
    except SkipError as reason:
        return Outcome(Verdict.SKIPPED, str(reason))
    except FailureError as reason:
        return Outcome(Verdict.FAILED, str(reason))
    except Exception as error:  # Such as output that cannot be parsed. The other steps still get their turn.
        return Outcome(Verdict.FAILED, repr(error))


def clocks() -> tuple[float, float]:
    """The wall clock, and the CPU time of us and of the commands that have ended."""
    return time.monotonic(), sum(os.times()[:4])


def check(names: list[str], context: Context) -> int:
    steps = parts.plan(names, context)
    for file in {step.file for step in steps if step.file}:
        (context.out / file).unlink(missing_ok=True)
    record = Record(context.out, context.machine, steps)
    for step in steps:
        context.runner.note(f"\n=== {step.name}")
        record.note(step, Outcome(Verdict.UNFINISHED, "the check ended during this step"))
        before = clocks()
        outcome = attempt(step, context.runner)
        seconds, cpu_seconds = (now - then for now, then in zip(clocks(), before, strict=True))
        record.note(step, outcome, seconds, cpu_seconds)
        print(
            f"gpu-check: {step.name}: {outcome.verdict.value} in {seconds:.0f} s. {outcome.detail}",
            flush=True,
        )
    print(f"\n{record.summary()}")
    return record.exit_status()


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="bench/gpu-check",
        description=__doc__,
        epilog=HELP,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("out", metavar="OUTDIR", type=Path)
    parser.add_argument("names", metavar="PART", nargs="*", default=list(parts.DEFAULT), help="or a run")
    arguments = parser.parse_args()
    for name in set(arguments.names) - {"build", *parts.PARTS, *parts.RUNS}:
        parser.error(f"there is no part '{name}'; try --help")
    if (run := str(arguments.out)) in parts.RUNS and arguments.names == list(parts.DEFAULT):
        parser.error(f"the folder comes first, as in: bench/gpu-check results/{run} {run}")
    scale = positive(parser, "SNUGBATCH_TIME_SCALE", 1)
    names_a_run = any(name in parts.RUNS for name in arguments.names)
    deadline = positive(parser, "SNUGBATCH_DEADLINE", DEADLINE if names_a_run else DEADLINE * scale)

    out = arguments.out.resolve()
    try:
        use_kit()
        out.mkdir(parents=True, exist_ok=True)
        runner = Runner(out / "check.log", deadline, scale)
    except OSError as error:
        parser.error(f"{error}; check OUTDIR and SNUGBATCH_TEST_DATA")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with closing(runner):
        machine = Machine()
        required = os.environ["SNUGBATCH_REQUIRE_CUDA"] = os.environ.get("SNUGBATCH_REQUIRE_CUDA") or "1"
        if required != "0" and not machine.cuda and arguments.names != ["build"]:
            sys.exit("gpu-check: nvidia-smi lists no GPU; set SNUGBATCH_REQUIRE_CUDA=0 to go on without one")
        return check(arguments.names, Context(machine, runner, out))


if __name__ == "__main__":
    sys.exit(main())
