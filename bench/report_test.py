"""Tests report.py on made-up times."""

import json
import unittest
from typing import Any

from report import render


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
        self.assertIn("| 200 µs | 250 µs | 300 µs | 1.50× | 2,000× | 4.00× | 2.00× | 2.50× |", text)
        self.assertNotIn("one thread", text)

    def test_bandwidth_counts_bytes_read_and_written(self) -> None:
        case = "collate/cuda/large/padded/none"
        ours = run(f"{case}/snugbatch", 40, read=16e6, written=64e6)
        copy = run(f"{case}/copy", 32, read=40e6, written=40e6)
        text = render(document(ours, copy, run(f"{case}/host", 8000)))
        self.assertIn("| padded | none | 40.0 µs | 200× | 2,000 | 80% |", text)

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


if __name__ == "__main__":
    unittest.main()
