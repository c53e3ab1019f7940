"""The `test` part: the C++ tests. Each process has the GPU to itself, since taking turns slows every wait."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from checking.building import GRAPHS, MODEL_TESTS, TESTS, built
from checking.commands import Finished
from checking.context import Context
from checking.steps import FailureError, Outcome, SkipError, Step, passed

# GoogleTest prints the place of a skip, and then its reason.
SKIP = re.compile(r": Skipped\n(.*)|^\[  SKIPPED \] \S+.* \(\d+ ms\)$", re.MULTILINE)


def counted(passes: int, skip_reasons: Iterable[str]) -> Outcome:
    skips = "; ".join(f"{count} skipped ({why})" for why, count in Counter(skip_reasons).items())
    if passes:
        return passed(f"{passes} passed", but=skips)
    if skips:
        raise SkipError(skips)
    raise FailureError("no test ran; check the filter")


def skip_reasons(text: str) -> Iterator[str]:
    for case in text.split("\n[ RUN      ] ")[1:]:
        if found := SKIP.search(case):
            yield found[1] or "no reason given"


def judge_gtest(done: Finished) -> Outcome:
    """GoogleTest also succeeds when its filter matches nothing, or when every test skips."""
    passes = done.text.count("[       OK ]")
    failures = re.findall(r"^\[  FAILED  \] (\S+?),? .*\(\d+ ms\)$", done.text, re.MULTILINE)
    if failures:
        raise FailureError(f"{passes} passed, {len(failures)} failed: {', '.join(failures[:5])}")
    last = re.findall(r"^\[ RUN      \] (\S+)", done.text, re.MULTILINE)[-1:]
    done.require_success(f"{passes} passed, and the last to start was {last[0]}" if last else "")
    return counted(passes, skip_reasons(done.text))


def run_tests(context: Context, program: str, seconds: int, empty: list[str]) -> Outcome:
    """`empty` collects the programs in which the user's filter matches nothing. One of the two may be."""
    chosen = os.environ.get("SNUGBATCH_TEST_FILTER")
    pattern = chosen or ("*cuda*" if context.machine.cuda else "*")
    done = context.runner.run(
        [built(program), f"--gtest_filter={pattern}"], seconds, {"OMP_NUM_THREADS": "2"}
    )
    if chosen and done.status == 0 and "[ RUN      ]" not in done.text and not empty:
        empty.append(program)
        raise SkipError(f"SNUGBATCH_TEST_FILTER={chosen} matches none")
    return judge_gtest(done)


def run_graphs(context: Context) -> Outcome:
    total = sum((2 + i % 17) * (1 + i % 10) for i in range(200))  # Of the program's ids.
    printed = context.runner.run([built(GRAPHS)], 20).require_success().split()
    if str(total) not in printed:
        raise FailureError(f"the replayed graphs summed the ids to {' '.join(printed)}, not {total}")
    return passed()


def test(context: Context) -> Iterator[Step]:
    empty: list[str] = []
    yield Step("test: kernels", partial(run_tests, context, TESTS, 180, empty), (TESTS,))
    yield Step(
        "test: main job and model", partial(run_tests, context, MODEL_TESTS, 90, empty), (MODEL_TESTS,)
    )
    obstacle = context.machine.without_real_gpu
    yield Step("test: the manual's CUDA graphs", partial(run_graphs, context), (GRAPHS,), obstacle)
