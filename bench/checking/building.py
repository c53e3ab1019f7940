"""Builds what the steps need, and nothing else."""

import shutil
import tempfile
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from checking.commands import Command, Environment, Job, Runner
from checking.machine import PACK, ROOT, Machine, ask
from checking.steps import FailureError, Outcome, passed

TREE = ROOT / "build/gpu-check"
WHEEL_TREE = ROOT / "build/gpu-check-wheel"
WHEEL_SITE = WHEEL_TREE / "site"

TESTS, MODEL_TESTS = "snugbatch_tests", "snugbatch_model_tests"
BENCH, SWEEP = "snugbatch_bench", "snugbatch_sweep"
CLASSIFIER, CAUSAL = "train_classifier", "train_causal"
GRAPHS = "snippet_cuda-graphs_1"  # The one program of the manual that only a real GPU can run.
MODULE = "snugbatch_python"
WHEEL = "wheel"  # pip makes it, beside the others.

BUILD_SECONDS = 300


def product(target: str) -> Path | None:
    if target == WHEEL:
        return next(WHEEL_SITE.glob("snugbatch/_core*.so"), None)
    found = TREE.glob("python/snugbatch/_core*.so") if target == MODULE else TREE.rglob(target)
    return next((path for path in found if path.is_file()), None)


def built(target: str) -> Path:
    if (path := product(target)) is None:
        raise FailureError(f"{target} failed to build; the build's row says why")
    return path


class Builder:
    def __init__(self, machine: Machine, runner: Runner) -> None:
        self._machine, self._runner = machine, runner
        self._env: Environment = {
            **machine.unsimulated,
            "CUDAARCHS": machine.architectures,
            "SNUGBATCH_CUDA": "ON",
            "CMAKE_GENERATOR": "Ninja",
        }
        self._wheel: Job | None = None

    @cached_property
    def _probed(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            return ask("cmake", "-S", str(ROOT / "bench/checking/probe"), "-B", folder, env=self._env)

    def without_library(self, targets: Collection[str]) -> str:
        """Why one of the targets cannot be built here, if so."""
        for library, users in {
            "GoogleTest": {TESTS, MODEL_TESTS, GRAPHS},
            "Google Benchmark": {BENCH},
        }.items():
            # If the probe itself fails, so will the build, which says why.
            if users & set(targets) and self._probed and f"probe: has {library}" not in self._probed:
                return f"{library} is not installed: {PACK}"
        tools = ["nanobind"] if MODULE in targets else []
        tools += ["nanobind", "scikit-build-core", "pip"] if WHEEL in targets else []
        return self._machine.without_packages(*tools) if tools else ""

    def build(self, targets: Collection[str], with_wheel: bool) -> Outcome:
        """One run of ninja, so that the slowest file overlaps with all the others."""
        for path in filter(None, map(product, targets)):
            path.unlink()  # After a failed build, an older program must not be checked instead.
        if with_wheel:
            self._start_wheel()
        self._configure(targets)
        listing = ask("ninja", "-C", str(TREE), "-t", "targets", "all", env=self._env).splitlines()
        known = [target for target in targets if f"{target}: phony" in listing]
        if known:  # ninja would refuse them all for one unknown target.
            command: Command = ["ninja", "-C", TREE, "-k", "0", *known]
            self._runner.run(command, BUILD_SECONDS, self._env).require_success()
        if unknown := [target for target in targets if target not in known]:
            raise FailureError(f"the project has no target {', '.join(unknown)}")
        return passed(f"{', '.join(targets)}, for architecture {self._machine.architectures}")

    def build_wheel(self) -> Outcome:
        self._runner.wait(self._wheel or self._start_wheel()).require_success()
        return passed(f"for architecture {self._machine.architectures}")

    def _configure(self, targets: Collection[str]) -> None:
        wanted = set(targets)
        settings = {
            "SNUGBATCH_FETCH_TORCH": False,
            "SNUGBATCH_TEST_PYTHON": False,
            "SNUGBATCH_BUILD_EXAMPLES": True,
            "SNUGBATCH_BUILD_TESTS": bool(wanted & {TESTS, MODEL_TESTS, GRAPHS}),
            "SNUGBATCH_BUILD_BENCHMARKS": bool(wanted & {BENCH, SWEEP, MODULE}),
        }
        python = shutil.which(self._machine.python) if MODULE in wanted else ""
        command: Command = [
            *("cmake", "-S", ROOT, "-B", TREE, "-DFETCHCONTENT_FULLY_DISCONNECTED=ON"),
            f"-DCMAKE_CUDA_ARCHITECTURES={self._machine.architectures}",
            f"-DSNUGBATCH_BENCH_PYTHON={python}",
        ]
        # The project's settings put the environment above -D.
        env = {**self._env, **{name: "ON" if on else "OFF" for name, on in settings.items()}}
        self._runner.run(command, 60, env).require_success()

    def _start_wheel(self) -> Job:
        shutil.rmtree(WHEEL_SITE, ignore_errors=True)
        command: Command = [
            *(self._machine.python, "-m", "pip", "install", "--verbose", "--no-cache-dir"),
            *("--no-index", "--no-deps", "--no-build-isolation", "--target", WHEEL_SITE, ROOT),
        ]
        env = {**self._env, "SKBUILD_BUILD_DIR": str(WHEEL_TREE), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        self._wheel = self._runner.start_aside(command, BUILD_SECONDS, env)
        return self._wheel
