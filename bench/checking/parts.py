"""Turns the names on the command line into steps, with their build first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from checking import examples, package, profiling, sanitizing, testing, timing
from checking.building import BENCH, CAUSAL, CLASSIFIER, MODEL_TESTS, TESTS, WHEEL, Builder
from checking.context import Context
from checking.steps import Step

# In the order that they run: the most valuable first, since the deadline cuts off the last.
PARTS: dict[str, Callable[[Context], Iterator[Step]]] = {
    "test": testing.test,
    "example": examples.example,
    "headline": timing.headline,
    "sweep": timing.sweep,
    "profile": profiling.profile,
    "sanitize": sanitizing.sanitize,
    "bench": timing.bench,
    "wheel": package.wheel,
    "trainer": package.trainer,
    "python": package.python,
}
RUNS = {
    "run1": ("test", "example", "headline", "sweep", "profile"),
    "run2": ("sanitize", "bench"),
    "run3": ("wheel", "trainer", "python"),
}
DEFAULT = ("test", "sanitize", "bench", "example")
BUILD_PART = (TESTS, MODEL_TESTS, BENCH, CLASSIFIER, CAUSAL)


def plan(names: Iterable[str], context: Context) -> list[Step]:
    chosen = {part for name in names for part in RUNS.get(name, (name,))}
    if "bench" in chosen:
        chosen.discard("headline")  # They write the same file.
    builder = Builder(context.machine, context.runner)

    steps = []
    targets: list[str] = []
    for step in (step for name, part in PARTS.items() if name in chosen for step in part(context)):
        unbuildable = builder.without_library(step.targets)
        steps.append(replace(step, obstacle=unbuildable or step.obstacle))
        # A simulator builds for the steps that it skips too, so that a rehearsal shows a real build's cost.
        if not unbuildable and (not step.obstacle or context.machine.simulated):
            targets += step.targets

    builds = []
    for target in BUILD_PART if "build" in chosen else ():
        if obstacle := builder.without_library([target]):
            builds.append(Step(f"build: {target}", partial(builder.build, [target], False), (), obstacle))
        else:
            targets.append(target)
    if in_tree := [target for target in dict.fromkeys(targets) if target != WHEEL]:
        builds.append(Step("build", partial(builder.build, in_tree, with_wheel=WHEEL in targets)))
    if WHEEL in targets:
        builds.append(Step("build: wheel", builder.build_wheel))
    return builds + steps
