"""The `wheel`, `trainer` and `python` parts."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from checking.building import MODULE, WHEEL, built
from checking.commands import Command, Environment
from checking.context import Context
from checking.machine import PACK, ROOT
from checking.steps import FailureError, Outcome, Step, passed
from checking.testing import counted

ALLOCATORS = ("backend:native", "expandable_segments:True", "backend:cudaMallocAsync")
IMPORT = "import snugbatch; assert snugbatch._core.WITH_CUDA; print(snugbatch._core.__file__)"


def importing(target: str) -> Environment:
    paths = [str(built(target).parents[1]), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTORCH_NO_CUDA_MEMORY_CACHING": None,  # A graph cannot be captured without the cache.
        "PYTORCH_ALLOC_CONF": None,  # It would compete with the allocator that a step asks for.
    }


def run_pytest(context: Context, target: str, file: str, seconds: int, env: Environment) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        command: Command = [
            *(context.machine.python, "-m", "pytest", "-vv", "--rootdir", ROOT),
            *(f"--junitxml={results}", ROOT / "tests/python" / file),
        ]
        context.runner.run(command, seconds, {**importing(target), **env}).require_success()
        cases = list(ElementTree.parse(results).iter("testcase"))
    skips = {case.get("name"): skip.get("message", "") for case in cases for skip in case.iter("skipped")}
    if skips and context.machine.real_gpu:
        listed = "; ".join(f"{name} ({why})" for name, why in skips.items())
        raise FailureError(f"every test must run on a real GPU, but these skipped: {listed}")
    return counted(len(cases) - len(skips), skips.values())


def import_wheel(context: Context) -> Outcome:
    command = [context.machine.python, "-c", IMPORT]
    text = context.runner.run(command, 60, importing(WHEEL)).require_success()
    if str(built(WHEEL)) not in text:
        raise FailureError(f"Python took another snugbatch than the wheel's; uninstall {text.strip()}")
    return passed()


def wheel(context: Context) -> Iterator[Step]:
    machine = context.machine
    yield Step("wheel: import", partial(import_wheel, context), (WHEEL,), machine.without_packages("torch"))
    # A simulator cannot stand in for the wheel's static CUDA runtime.
    obstacle = machine.without_real_gpu or machine.without_packages("torch", "pytest", "pyarrow")
    for allocator in ALLOCATORS:
        action = partial(
            run_pytest, context, WHEEL, "test_cuda.py", 40, {"PYTORCH_CUDA_ALLOC_CONF": allocator}
        )
        yield Step(f"wheel: {allocator}", action, (WHEEL,), obstacle)


def trainer(context: Context) -> Iterator[Step]:
    # With several GPUs in sight, one process would ask for DataParallel.
    env: Environment = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    if context.machine.simulated:  # It cannot run a model, so only the CPU's cases are left.
        env = {**context.machine.unsimulated, "SNUGBATCH_REQUIRE_CUDA": "0"}
    action = partial(run_pytest, context, MODULE, "test_trainer_devices.py", 120, env)
    obstacle = context.machine.without_packages("torch", "pytest", "pyarrow", "transformers", "accelerate")
    yield Step("trainer", action, (MODULE,), obstacle)


def compare(context: Context) -> Outcome:
    machine = context.machine
    short, long = machine.corpus("sst2_train"), machine.corpus("wikitext2")
    obstacles = {
        "step": "",
        "plan": "",
        "fine-tune": "" if short else f"no SST-2: {PACK}",
        "padded": "" if short else f"no SST-2: {PACK}",
        "trl": machine.without_packages("trl", "datasets"),
        "seqpacker": machine.without_packages("seqpacker"),
    }
    tiny = ("--device", "cpu", "--scale", "0.002", "--steps", "1", "--rounds", "1")
    command: Command = [
        *(machine.python, ROOT / "bench/python/compare.py", "--untrained"),
        *("--parts", *(part for part, obstacle in obstacles.items() if not obstacle)),
        *(("--short", short) if short else ()),
        *(("--long", long) if long else ()),
        *(("--device", "cuda", "--steps", "200", "--rounds", "2") if machine.real_gpu else tiny),
    ]
    context.runner.run(command, 180, importing(MODULE), stdout=context.out / "python.md").require_success()
    left_out = [f"{part} skipped ({obstacle})" for part, obstacle in obstacles.items() if obstacle]
    return passed(
        but="; ".join(left_out + ([] if machine.real_gpu else ["only tried, small and on the CPU"]))
    )


def run_timing(context: Context, script: str, *flags: str) -> Outcome:
    """Its tables go into the log, since a run may bring back only eight files."""
    machine = context.machine
    device = "cuda" if machine.real_gpu else "cpu"
    command: Command = [machine.python, ROOT / "bench/python" / script, "--device", device, *flags]
    # Torch's compiler would take a simulator for a GPU, even when it compiles for the CPU.
    context.runner.run(command, 90, {**importing(MODULE), **machine.unsimulated}).require_success()
    return passed(but="" if machine.real_gpu else "only tried on the CPU")


def python(context: Context) -> Iterator[Step]:
    without = partial(context.machine.without_packages, "torch", "pyarrow")
    action = partial(run_pytest, context, MODULE, "test_cuda.py", 60, {})
    yield Step("python: tests and a captured step", action, (MODULE,), without("pytest"))
    yield Step("python: times", partial(compare, context), (MODULE,), without("transformers"), "python.md")
    obstacle = context.machine.without_real_gpu or without("pytest", "transformers")
    action = partial(run_pytest, context, MODULE, "test_flex_attention.py", 60, {})
    yield Step("python: block masks", action, (MODULE,), obstacle)
    for name, script, *flags in [
        ("masks", "long_context.py", "--parts", "masks"),
        ("frames", "frames_and_objectives.py"),
        ("features", "features.py"),
        ("mixes", "mixtures.py", "--parts", "plans"),
        ("micro-batches", "micro_batches.py", "--parts", "way-back", "requests", "--rounds", "2"),
    ]:
        timing = partial(run_timing, context, script, *flags)
        yield Step(f"python: times of {name}", timing, (MODULE,), without("transformers"))
