"""Tests report.py on made-up times."""

import json
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import report
from reporting.chart import draw
from reporting.results import Machines


def render(*texts: str) -> str:
    return report.render(Machines(texts))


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
        self.assertIn("| ≥ 85% | not measured |", text)

    def test_streaming_is_judged_by_its_worst_case(self) -> None:
        times = {"step/padded/none": (1, 4), "large/packed/causal": (500, 400)}
        runs = [
            run(f"collate/cpu/{case}/{name}", time)
            for case, pair in times.items()
            for name, time in zip(("streamed", "host"), pair, strict=True)
        ]
        self.assertIn(
            "| not measured on a GPU yet | ≥ 1× | 0.80×, **missed** |", render(document(*runs, gpu="none"))
        )

    def test_the_share_on_data_adds_host_and_device(self) -> None:
        ours = run("train/cuda/small/snugbatch", 2000, data_host=8e-6, data_device=2e-6)
        self.assertIn("| ≤ 1% | 0.50%, met |", render(document(ours)))

    def test_no_ratio_spans_two_machines(self) -> None:
        case = "short/10000000"
        with_gpu = document(run(f"plan/cuda/{case}/batch_size", 1), run(f"plan/cpu/{case}/std_sort", 2000))
        without = document(
            run(f"plan/cpu/{case}/batch_size", 1000), run(f"plan/cpu/{case}/std_sort", 9000), gpu="none"
        )
        self.assertIn("| ≥ 1,000× | 2,000×, met | ≥ 8× | 9.00×, met |", render(with_gpu, without))

    def test_the_chart_escapes_names(self) -> None:
        case = "collate/cuda/step/padded/none"
        text = document(run(f"{case}/snugbatch", 1), run(f"{case}/data_loader", 25, workers=6), gpu="<A & B>")
        words = set(ElementTree.fromstring(draw(Machines([text]))).itertext())
        self.assertLessEqual({"<A & B>, A CPU, Torch 2.11", "DataLoader, 6 workers", "25.0×"}, words)

    def test_a_page_changes_only_between_its_markers(self) -> None:
        machines = Machines([document(run("plan/cpu/short/10000/flat", 111))])
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "speed.md")
            page.write_text(f"Before\n{report.BEGIN}\nstale\n{report.END}\nAfter\n", encoding="utf-8")
            report.update_page(page, machines)
            text = page.read_text(encoding="utf-8")
            self.assertRegex(text, r"(?s)^Before\n.*\(speed\.svg\).*111 µs.*\nAfter\n$")
            self.assertNotIn("stale", text)
            self.assertTrue(page.with_suffix(".svg").exists())

            page.write_text("No markers", encoding="utf-8")
            with self.assertRaisesRegex(ValueError, "needs the lines"):
                report.update_page(page, machines)


if __name__ == "__main__":
    unittest.main()
