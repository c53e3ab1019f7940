"""Runs gpu-check against fake tools, for what a rehearsal on a simulator cannot reach."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from checking import profiling, sanitizing
from checking.machine import ROOT

PASSING = """
echo '[==========] Running 1 test'
echo '[ RUN      ] Layouts.Padded/cuda'
echo '[       OK ] Layouts.Padded/cuda (1 ms)'
"""
SKIPPING = """
echo; echo '[ RUN      ] Golden.All/cuda'; echo 'golden_test.cpp:9: Skipped'; echo 'no data'
echo '[  SKIPPED ] Golden.All/cuda (0 ms)'
"""
CLEAN = PASSING + "echo '========= ERROR SUMMARY: 0 errors'"
TIMES = {
    "context": {"gpu": "Fake GPU", "cpu": "A CPU", "torch": "2.11"},
    "benchmarks": [
        {
            "run_name": "plan/cuda/short/10000/flat",
            "run_type": "iteration",
            "time_unit": "us",
            "real_time": 123,
        }
    ],
}
MODEL = {"width": 768, "layers": 4, "batch_size": 512, "efficiency": 0.5, "examples_per_second": 9}
WAYS = [MODEL | {"way": "longest", "speed_up": 1, "accuracy": 0.8}, MODEL | {"way": "ours", "speed_up": 3}]


def training(accuracy: float) -> str:
    return f"echo '{json.dumps([WAYS[0], WAYS[1] | {'accuracy': accuracy}])}'"


PROGRAMS = {
    "snugbatch_tests": PASSING,
    "snugbatch_model_tests": PASSING,
    "snippet_cuda-graphs_1": "echo 10926",
    "snugbatch_bench": f"echo '{json.dumps(TIMES)}' >\"${{2#*=}}\"",
    "snugbatch_sweep": "echo '| best | 42 |'",
    "train_classifier": training(0.8),
    "train_causal": r"printf 'step  loss per label\n1 5.5\n9 1.5\n\nDone\n'",
    "snugbatch_python": "",
}
TOOLS = {
    "nvidia-smi": "echo 'Fake GPU, 9.0, 580.1'",
    "cmake": "echo 'probe: has GoogleTest'; echo 'probe: has Google Benchmark'",
    # It copies the programs that it is asked for into the build tree.
    "ninja": """
        tree=$2
        if [ "$3" = -t ]; then ls "$FAKE/programs" | sed 's/$/: phony/'; exit; fi
        shift 4; mkdir -p "$tree/python/snugbatch"
        for target; do cp "$FAKE/programs/$target" "$tree"; done
        touch "$tree/python/snugbatch/_core.so"
    """,
    "compute-sanitizer": CLEAN,
    "ncu": "echo 'Section: GPU Speed Of Light'",
}
# A Python that has every package but trl. Its pytest reports CASES.
PYTHON = """
case "$1 $2" in
  "-c import snugbatch"*) echo "${PYTHONPATH%%:*}/snugbatch/_core.so" ;;
  -c*) shift 2; printf '{'; for name; do [ $name = trl ] || printf '"%s": "99", ' $name; done
    echo '"": ""}' ;;
  "-m pip") package=$SKBUILD_BUILD_DIR/site/snugbatch; mkdir -p "$package"; touch "$package/_core.so" ;;
  "-m pytest") echo "allocator $PYTORCH_CUDA_ALLOC_CONF"; echo '<all>CASES</all>' >"${6#*=}" ;;
  *) printf '| Work |\\n|---|\\n| 456 ms |\\n' ;;
esac
"""


class GpuCheckTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        self.out = self.root / "out"
        shutil.copytree(ROOT / "bench", self.root / "bench")
        shutil.copy(ROOT / "pyproject.toml", self.root)
        for corpus in ("sst2_train", "sst2_dev"):
            (self.root / ".gpu-kit/data" / corpus).mkdir(parents=True)
        for name, script in PROGRAMS.items():
            self.fake(f"programs/{name}", script)
        for name, script in TOOLS.items():
            self.fake(f"bin/{name}", script)
        self.fake("bin/python3", PYTHON.replace("CASES", '<testcase name="a"/>'))
        for name in ("cp", "ls", "mkdir", "sed", "sleep", "timeout", "touch"):
            (self.root / "bin" / name).symlink_to(str(shutil.which(name)))

    def fake(self, name: str, script: str) -> None:
        (path := self.root / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        path.chmod(0o755)

    def start(self, *parts: str, **env: str) -> "subprocess.Popen[bytes]":
        command = [sys.executable, str(self.root / "bench/gpu_check.py"), str(self.out), *parts]
        env |= {"PATH": str(self.root / "bin"), "FAKE": str(self.root)}
        env |= {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)

    def read(self, name: str) -> str:
        return (self.out / name).read_text(encoding="utf-8")

    def expect(self, part: str, status: int, *rows: str, **env: str) -> None:
        """Each row is "STEP | RESULT | part of the detail"."""
        actual = self.start(*part.split(), **env).wait()
        summary = self.read("summary.md")
        self.assertEqual(actual, status, summary)
        for row in rows:
            step, result, detail = map(re.escape, row.split(" | "))
            self.assertRegex(summary, rf"\| {step} \| {result} \|.*{detail}")

    def test_the_three_runs_give_the_manuals_figures_in_eight_files(self) -> None:
        self.expect(
            "run1 run2 run3", 0, "build | passed | architecture 90", "python: times | partly skipped | trl"
        )
        self.assertEqual(len(list(self.out.iterdir())), 8)
        self.assertIn("| best | 42 |", self.read("summary.md"))
        self.assertEqual(len(set(re.findall(r"allocator (\S+)", self.read("check.log")))), 3)
        report = [sys.executable, str(self.root / "bench/report.py"), str(self.out)]
        self.assertRegex(subprocess.check_output(report, text=True), r"(?s)≥ 2×, met.*123 µs.*456 ms")

    def test_a_part_builds_only_what_it_needs(self) -> None:
        self.fake("bin/cmake", "echo 'probe: has nothing'")
        self.expect(
            "test bench sweep", 3, "test: kernels | skipped | GoogleTest", "bench | skipped | Benchmark"
        )
        self.assertRegex(self.read("check.log"), r"ninja .* -k 0 snugbatch_sweep\n")

    def test_a_program_that_no_longer_builds_is_not_run(self) -> None:
        self.expect("sweep", 0)
        (self.root / "programs/snugbatch_sweep").unlink()
        self.expect("test sweep", 1, "sweep | FAILED | failed to build", "test: kernels | passed | 1 passed")

    def test_skipped_tests_are_no_pass(self) -> None:
        self.fake("programs/snugbatch_tests", PASSING + SKIPPING)
        self.fake("programs/snugbatch_model_tests", SKIPPING)
        rows = (
            "test: kernels | partly skipped | 1 skipped (no data)",
            "test: main job and model | skipped | no data",
        )
        self.expect("test", 3, *rows)

    def test_a_filter_must_match_something(self) -> None:
        self.fake("programs/snugbatch_tests", "")
        self.expect("test", 3, "test: kernels | skipped | matches none", SNUGBATCH_TEST_FILTER="x")
        self.fake("programs/snugbatch_model_tests", "")
        self.expect("test", 1, SNUGBATCH_TEST_FILTER="x")

    def test_the_sanitizer_finds_an_error(self) -> None:
        for summary in (
            "ERROR SUMMARY: 2 errors",
            "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)",
        ):
            self.fake("bin/compute-sanitizer", f"{PASSING} echo '========= {summary}'")
            self.expect("sanitize", 1, f"sanitize: memcheck | FAILED | {summary}")

    def test_a_silent_sanitizer_is_no_pass(self) -> None:
        self.fake("bin/compute-sanitizer", PASSING)
        self.expect("sanitize", 1, "sanitize: racecheck | FAILED | no summary")

    def test_the_sanitizer_refuses_the_device_or_is_missing(self) -> None:
        self.fake("bin/compute-sanitizer", "echo '========= Error: Device not supported.'; exit 1")
        self.expect("run2", 3, "sanitize: synccheck | skipped | Device not supported", "bench | passed | ")
        (self.root / "bin/compute-sanitizer").unlink()
        self.expect("sanitize", 3, "sanitize: memcheck | skipped | not on PATH")
        self.assertNotIn("cmake", self.read("check.log"))

    def test_ncu_is_refused_or_meets_no_kernel(self) -> None:
        for refusal in ("ERR_NVGPUCTRPERM", "Failed to initialize the profiler: LibraryNotLoaded"):
            self.fake("bin/ncu", f"echo '==ERROR== {refusal}'; exit 1")
            self.expect("profile", 3, f"profile: the cut | skipped | {refusal}")
        self.fake("bin/ncu", "echo '==WARNING== No kernels were profiled.'")
        self.expect("profile", 1, "profile: 64 MB | FAILED | no launch")

    def test_the_examples_must_learn(self) -> None:
        self.fake("programs/train_classifier", training(0.5))
        self.fake("programs/train_causal", r"printf 'step  loss per label\n1 5.5\n9 nan\n\n'")
        self.expect(
            "example", 1, "example: SST-2 | FAILED | 50.0%", "example: causal | FAILED | did not fall"
        )

    def test_a_python_test_may_not_skip_on_a_real_gpu(self) -> None:
        cases = '<testcase name="a"/><testcase name="captured"><skipped message="why"/></testcase>'
        self.fake("bin/python3", PYTHON.replace("CASES", cases))
        self.expect("python", 1, "python: tests and a captured step | FAILED | captured (why)")

    def test_the_deadline_stops_one_step_and_skips_the_rest(self) -> None:
        self.fake("programs/snugbatch_tests", PASSING + "sleep 60")
        rows = "test: kernels | FAILED | deadline of 10 s", "sweep | skipped | no time left"
        self.expect("run1", 1, *rows, SNUGBATCH_DEADLINE="10", SNUGBATCH_TIME_SCALE="2")

    def test_a_killed_run_keeps_its_summary_and_log(self) -> None:
        self.fake("programs/snugbatch_sweep", "echo halfway >&2; while [ -d $FAKE ]; do sleep 0.1; done")
        process = self.start("run1")
        while process.poll() is None and not (
            (self.out / "sweep.md").exists() and "halfway" in self.read("check.log")
        ):
            time.sleep(0.05)
        process.kill()
        process.wait()
        self.assertRegex(self.read("summary.md"), r"(?s)123 µs.*headline . passed.*UNFINISHED.*NOT STARTED")

    def test_a_run_is_not_taken_for_the_folder(self) -> None:
        done = subprocess.run(
            [ROOT / "bench/gpu-check", "run1"], cwd=self.root, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 2)
        self.assertIn("bench/gpu-check results/run1 run1", done.stderr)

    def test_what_the_tools_are_pointed_at_exists(self) -> None:
        def text(folder: str) -> str:
            sources = (path for path in (ROOT / folder).rglob("*") if path.suffix in (".cpp", ".cu", ".cuh"))
            return "".join(path.read_text(encoding="utf-8") for path in sources)

        tests, kernels = text("tests"), text("kernels/cuda")
        for case in sanitizing.CASES:
            self.assertTrue(f"TEST_P({case.replace('.', ', ')}" in tests, case)
        for launch in profiling.LAUNCHES.values():
            self.assertTrue(f"{launch.kernel}(" in kernels, launch.kernel)


if __name__ == "__main__":
    unittest.main()
