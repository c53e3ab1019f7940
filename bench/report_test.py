"""Tests report.py on made-up times."""

import json
import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from reporting import page
from reporting.results import Machines
from reporting.runs import Figures
from reporting.text import NO_GPU

BENCH = Path(__file__).parent

needs_matplotlib = unittest.skipUnless(find_spec("matplotlib"), "the chart needs matplotlib")


def render(*texts: str) -> str:
    return page.render(Figures(Machines(texts)))


def run(name: str, microseconds: float, **fields: object) -> dict[str, Any]:
    common = {"run_name": f"{name}/min_time:0.050/manual_time", "run_type": "iteration", "time_unit": "us"}
    return {**common, "real_time": microseconds, **fields}


def document(*runs: dict[str, Any], gpu: str = "A GPU") -> str:
    return json.dumps(
        {"context": {"gpu": gpu, "cpu": "A CPU", "torch": "2.11"}, "benchmarks": runs}, indent=2
    )


class ReportTest(unittest.TestCase):
    def test_plan_ratios(self) -> None:
        times = {"batch_size": 200, "max_tokens": 250, "packed": 300, "cub_sort": 100, "aten_sort": 800}
        runs = [run(f"plan/cuda/short/10000/{name}", time) for name, time in times.items()]
        text = render(document(*runs, run("plan/cpu/short/10000/std_sort", 400_000)))
        self.assertIn("| 200 µs | 250 µs | 300 µs | 2,000× | 4.00× | 2.00× |", text)
        self.assertNotIn("one thread", text)

    def test_bandwidth_counts_bytes_read_and_written(self) -> None:
        case = "collate/cuda/large/padded/none"
        ours = run(f"{case}/snugbatch", 40, read=16e6, written=64e6)
        copy = run(f"{case}/copy", 32, read=40e6, written=40e6)
        text = render(document(ours, copy, run(f"{case}/host", 8000)))
        self.assertIn("| padded | none | 40.0 µs | 200× | 2,000 | 80.0% |", text)

    def test_repetitions_give_their_median(self) -> None:
        name = "plan/cpu/short/10000/flat"
        mean = run(name, 340, run_type="aggregate", aggregate_name="mean")
        self.assertIn("| 110 µs |", render(document(run(name, 100), run(name, 810), run(name, 110), mean)))

    def test_a_failure_is_listed_without_a_time(self) -> None:
        text = render(
            document(run("plan/cpu/short/10000/flat", 7, error_occurred=True, error_message="wrong"))
        )
        self.assertIn("`plan/cpu/short/10000/flat`: wrong", text)
        self.assertNotIn("µs", text)

    def test_a_stopped_run_keeps_its_finished_rows(self) -> None:
        whole = document(run("plan/cpu/short/10000/flat", 111), run("plan/cpu/short/100000/flat", 222))
        text = render(whole[: whole.index("222")])
        self.assertIn("cut short", text)
        self.assertIn("111 µs", text)

    def test_simulator_times_are_refused(self) -> None:
        with self.assertRaisesRegex(ValueError, "simulator"):
            render(document(run("plan/cuda/short/10000/flat", 1), gpu="NVIDIA H100 (cudasim)"))

    def test_targets_are_met_or_missed(self) -> None:
        times = {"batch_size": 200, "max_tokens": 300, "cub_sort": 100}
        runs = [
            run(f"plan/cuda/short/10000000/{name}", time, peak_bytes=time * 1e6)
            for name, time in times.items()
        ]
        text = render(document(*runs, run("plan/cuda/short/1000000/max_tokens", 20)))
        self.assertIn("| ≤ 2× | 2.00×, met |", text)
        self.assertIn("| ≤ 2.5× | 3.00×, **missed** |", text)
        self.assertIn("| ≤ 12× | 15.0×, **missed** |", text)
        self.assertIn("| ≤ 32 B | 30.0 B, met |", text)
        self.assertIn("| ≥ 85% | – |", text)

    def test_streaming_is_judged_by_its_worst_case(self) -> None:
        times = {"step/padded/none": (1, 4), "large/packed/causal": (500, 400)}
        runs = [
            run(f"collate/cpu/{case}/{name}", time)
            for case, pair in times.items()
            for name, time in zip(("streamed", "host"), pair, strict=True)
        ]
        self.assertIn("| ≥ 0.9× | 0.80×, **missed** |", render(document(*runs, gpu="none")))

    def test_eight_ranks(self) -> None:
        case = "plan/cpu/short/10000000"
        runs = [run(f"{case}/ranks_8", 120_000, over_one_rank=1.2), run(f"{case}/ranks_8_host", 1500)]
        on_gpu, on_cpu = render(document(*runs, run("plan/cuda/short/10000000/ranks_8_host", 2500))).split(
            "Targets (CPU"
        )
        self.assertIn("| ≤ 2 ms | 2.50 ms, **missed** |", on_gpu)
        self.assertIn("| ≤ 2 ms | 1.50 ms, met |", on_cpu)
        self.assertIn("| ≤ 1.1× | 1.20×, **missed** |", on_cpu)

    def test_the_share_on_data_adds_host_and_device(self) -> None:
        ours = run("train/cuda/small/snugbatch", 2000, data_host=8e-6, data_device=2e-6)
        self.assertIn("| ≤ 1% | 0.50%, met |", render(document(ours)))

    def test_no_ratio_spans_two_machines(self) -> None:
        case = "short/10000000"
        with_gpu = document(run(f"plan/cuda/{case}/batch_size", 1), run(f"plan/cpu/{case}/std_sort", 2000))
        without = document(
            run(f"plan/cpu/{case}/batch_size", 1000), run(f"plan/cpu/{case}/std_sort", 9000), gpu="none"
        )
        self.assertRegex(render(with_gpu, without), r"(?s)≥ 1,000× . 2,000×, met.*≥ 8× . 9.00×, met")

    def test_the_plain_collator_is_compared_by_the_same_clock(self) -> None:
        times = {"step/flat/none": (2, 20), "large/flat/none": (40, 1000)}
        runs = [
            run(f"collate/cuda/{case}/{name}", time)
            for case, pair in times.items()
            for name, time in zip(("snugbatch", "plain"), pair, strict=True)
        ]
        text = render(document(*runs, run("collate/cuda/large/flat/none/snugbatch_wall", 50)))
        self.assertIn("| 32 rows | plain ÷ ours | 64 MB | by the wall clock | plain ÷ ours, 64 MB |", text)
        self.assertIn("| flat | none | 2.00 µs | 10.0× | 40.0 µs | 50.0 µs | 25.0× |", text)

    def test_only_the_page_needs_matplotlib(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            times = Path(folder, "times.json")
            times.write_text(document(run("plan/cpu/short/10000/flat", 111)))
            command = [
                sys.executable,
                "-B",
                "-S",
                str(BENCH / "report.py"),
                str(times),
            ]  # -S hides all packages.
            self.assertIn("111 µs", subprocess.check_output(command, encoding="utf-8"))
            done = subprocess.run([*command, "--page", f"{folder}/page.md"], capture_output=True, text=True)
            self.assertIn("pip install matplotlib", done.stderr)

    @needs_matplotlib
    def test_the_chart_escapes_names_and_repeats_exactly(self) -> None:
        case = "collate/cuda/step/padded/none"
        text = document(run(f"{case}/snugbatch", 1), run(f"{case}/data_loader", 25, workers=6), gpu="<A & B>")
        chart, again = (page.draw_chart(Machines([text]).on("cuda"), "cuda") for _ in range(2))
        words = set(ElementTree.fromstring(chart).itertext())
        self.assertLessEqual(
            {"<A & B>, A CPU, Torch 2.11", "DataLoader, 6 workers", "25.0×  (25.0 µs)"}, words
        )
        self.assertEqual(chart, again)


@needs_matplotlib
class PageTest(unittest.TestCase):
    """Runs the command on a page of results and a page of targets, each with every block."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.page, self.targets = self.folder / "docs/speed.md", self.folder / "bench/targets.md"
        blocks = ["\n".join(page.markers(block)) for block in ("gpu training", "gpu", "cpu", "gpu python")]
        for path in (self.page, self.targets):
            path.parent.mkdir()
            path.write_text("\nProse\n".join(["", *blocks, ""]), encoding="utf-8")
        self.cpu = self.folder / "cpu.json"
        self.cpu.write_text(document(run("plan/cpu/short/10000/flat", 111), gpu="none"))

    def check_run(self, name: str, files: dict[str, str], verdict: str = "passed", **fields: object) -> Path:
        folder = self.folder / "runs" / name
        folder.mkdir(parents=True)
        steps = [{"name": file, "file": file, "verdict": verdict} for file in files]
        record = {"started": name, "hardware": "A GPU", "rehearsal": False, "steps": steps, **fields}
        for file, text in (files | {"check.json": json.dumps(record)}).items():
            (folder / file).write_text(text, encoding="utf-8")
        return folder

    def report(self, *sources: Path, refusal: str = "") -> str:
        command: list[str | Path] = [sys.executable, "-B", BENCH / "report.py", *sources, "--page", self.page]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 1 if refusal else 0, done.stderr)
        self.assertIn(refusal, done.stderr)
        return self.page.read_text(encoding="utf-8")

    def ways(self, speed_up: float) -> str:
        common = {"width": 768, "layers": 4, "batch_size": 512, "efficiency": 0.9, "accuracy": 0.8}
        speeds = {"longest": 1, "buckets": speed_up}
        return json.dumps(
            [
                common | {"way": way, "speed_up": x, "examples_per_second": 1e4 * x}
                for way, x in speeds.items()
            ]
        )

    def test_each_unmeasured_table_says_so_once(self) -> None:
        text = self.report(self.cpu)
        self.assertEqual((text.count(NO_GPU), text.count("Prose")), (3, 5))
        targets = self.targets.read_text(encoding="utf-8")
        self.assertEqual((targets.count(NO_GPU), targets.count("Prose")), (3, 5))
        self.assertIn("| 64 MB: of a copy's bandwidth | ≥ 85% |\n", targets)

    def test_each_source_keeps_the_figures_of_the_others(self) -> None:
        self.report(self.cpu)
        chart = self.page.with_suffix(".svg").read_text(encoding="utf-8")
        times = document(run("plan/cuda/short/10000/flat", 222), run("plan/cpu/short/10000/flat", 333))
        self.report(self.check_run("1", {"bench.json": times, "example.json": self.ways(3)}))
        text = self.report(self.check_run("3", {"python.md": "On it:\n\n| Work |\n|---|\n| 444 µs |\n"}))
        self.assertRegex(text, r"(?s)3.00× . 80.0%.*speed-gpu.svg.*222 µs.*speed.svg.*111 µs.*444 µs")
        self.assertNotRegex(text, f"333|{NO_GPU}|[Tt]arget|≥")
        self.assertEqual(self.page.with_suffix(".svg").read_text(encoding="utf-8"), chart)
        self.assertEqual(self.report(self.folder / "runs"), text)

        self.cpu.write_text(self.cpu.read_text().replace("111", "555"))
        self.assertEqual(self.report(self.cpu), text.replace("111", "555"))

    def test_a_partial_run_replaces_a_whole_one_only_when_asked(self) -> None:
        whole = self.folder / "whole.json"
        whole.write_text(
            document(*(run(f"plan/cpu/short/{n}/flat", 777) for n in (10000, 100000)), gpu="none")
        )
        text = self.report(whole)
        self.assertEqual(self.report(self.cpu, refusal="--shrink"), text)
        self.assertNotIn("777", self.report(self.cpu, Path("--shrink")))

    def test_training_can_miss_its_target(self) -> None:
        self.report(self.check_run("1", {"example.json": self.ways(1.9)}))
        self.assertIn("≥ 2×, **missed**", self.targets.read_text(encoding="utf-8"))

    def test_training_without_sst2_is_no_figure(self) -> None:
        self.report(
            self.check_run("1", {"example.json": self.ways(3)}, "partly skipped"), refusal="no figures"
        )

    def test_a_rehearsal_is_refused_and_changes_nothing(self) -> None:
        before = self.page.read_text(encoding="utf-8")
        rehearsal = self.check_run("1", {"example.json": self.ways(3)}, rehearsal=True)
        self.assertEqual(self.report(self.cpu, rehearsal, refusal="rehearsal"), before)

    def test_both_pages_need_their_markers(self) -> None:
        before = self.page.read_text(encoding="utf-8")
        for path in (self.targets, self.page):
            path.write_text("No markers", encoding="utf-8")
            text = self.report(self.cpu, refusal=f"{path}: it needs the lines <!-- report.py: begin cpu -->")
            self.assertIn(text, (before, "No markers"))

    def test_the_projects_pages_have_every_block(self) -> None:
        for path in (BENCH.parent / "docs/performance.md", BENCH / "targets.md"):
            text = path.read_text(encoding="utf-8")
            for block in ("gpu training", "gpu", "cpu", "gpu python"):
                self.assertIn("new figures", page.with_block(text, block, "new figures"))


if __name__ == "__main__":
    unittest.main()
