"""The `example` part: the main job on SST-2, timed, and the causal example."""

import json
from collections.abc import Iterator
from functools import partial

from checking.building import CAUSAL, CLASSIFIER, built
from checking.commands import Command
from checking.context import Context
from checking.machine import PACK, Machine
from checking.steps import FailureError, Outcome, Step, passed

TINY = ("--device", "cpu", "--threads", "1", "--width", "32", "--layers", "1")
ONLY_TRIED = "only tried, small and on the CPU, since a model needs a real GPU"
MOST_ACCURACY_LOST = 0.1  # Several times the noise between two runs on SST-2.


def device_flags(machine: Machine) -> Command:
    """Named, because the examples would fall back to the CPU."""
    return ("--device", "cuda") if machine.real_gpu else TINY


def run_classifier(context: Context) -> Outcome:
    machine, results = context.machine, context.out / "example.json"
    train, held_out = machine.corpus("sst2_train"), machine.corpus("sst2_dev")
    command: Command = [
        *(built(CLASSIFIER), "--json", *device_flags(machine)),
        *(("--train", train, "--eval", held_out) if train and held_out else ()),
        *(() if machine.real_gpu else ("--examples", "256")),
    ]
    context.runner.run(command, 90, stdout=results).require_success()
    longest, *_, ours = json.loads(results.read_text(encoding="utf-8"))
    if not machine.real_gpu:
        return passed(but=ONLY_TRIED)
    detail = (
        f"{ours['speed_up']:.2f}× padding to the longest, "
        f"with accuracy {ours['accuracy']:.1%} against {longest['accuracy']:.1%}"
    )
    if ours["accuracy"] < longest["accuracy"] - MOST_ACCURACY_LOST:
        raise FailureError(f"grouped batches learn far less: {detail}")
    return passed(detail, but="" if train and held_out else f"on generated data, for want of SST-2: {PACK}")


def run_causal(context: Context) -> Outcome:
    real = context.machine.real_gpu
    command: Command = [built(CAUSAL), *device_flags(context.machine), *(() if real else ("--steps", "20"))]
    lines = context.runner.run(command, 30).require_success().partition("loss per label\n")[2]
    losses = [float(line.split()[1]) for line in lines.partition("\n\n")[0].splitlines()]
    if not (losses and losses[-1] < losses[0]):
        raise FailureError(f"the loss did not fall: {losses}")
    return passed(f"the loss fell from {losses[0]} to {losses[-1]}", but="" if real else ONLY_TRIED)


def example(context: Context) -> Iterator[Step]:
    yield Step("example: SST-2", partial(run_classifier, context), (CLASSIFIER,), file="example.json")
    yield Step("example: causal", partial(run_causal, context), (CAUSAL,))
