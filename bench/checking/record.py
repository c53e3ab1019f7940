"""Keeps check.json and summary.md up to date, so that a run that is killed leaves what it had."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from reporting import page
from reporting.runs import RECORD, Figures
from reporting.text import table

from checking.machine import Machine
from checking.steps import Outcome, Step, Verdict


@dataclass
class Row:
    name: str
    verdict: Verdict = Verdict.NOT_STARTED
    detail: str = ""
    seconds: float = 0
    cpu_seconds: float = 0
    file: str = ""


class Record:
    def __init__(self, out: Path, machine: Machine, steps: Sequence[Step]) -> None:
        self._out, self._machine = out, machine
        self._started = datetime.now(timezone.utc).isoformat()
        self._rows = {step.name: Row(step.name) for step in steps}

    def note(self, step: Step, outcome: Outcome, seconds: float = 0, cpu_seconds: float = 0) -> None:
        self._rows[step.name] = Row(
            step.name, outcome.verdict, outcome.detail, seconds, cpu_seconds, step.file
        )
        for name, text in {
            RECORD: json.dumps(self._document(), indent=1),
            "summary.md": self.summary(),
        }.items():
            (draft := self._out / f"{name}.new").write_text(text + "\n", encoding="utf-8")
            draft.replace(self._out / name)

    def exit_status(self) -> int:
        verdicts = {row.verdict for row in self._rows.values()}
        return 1 if Verdict.FAILED in verdicts else 3 if Verdict.SKIPPED in verdicts else 0

    def summary(self) -> str:
        """The verdicts come last, where a terminal leaves them in sight."""
        rows = [
            {
                "step": row.name,
                "result": row.verdict.value,
                "seconds": f"{row.seconds:.0f}",
                "CPU seconds": f"{row.cpu_seconds:.0f}",
                "detail": " ".join(row.detail.replace("|", "\\|").split()),
            }
            for row in self._rows.values()
        ]
        counts = Counter(row.verdict.value for row in self._rows.values())
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        note = f"With {self._machine.hardware}. Each command's output is in check.log."
        return "\n\n".join(filter(None, [*self._figures(), *table("Steps", note, rows), f"Steps: {tally}."]))

    def _document(self) -> dict[str, Any]:
        return {
            "started": self._started,
            "hardware": self._machine.hardware,
            "rehearsal": not self._machine.real_gpu,
            "steps": [asdict(row) for row in self._rows.values()],
        }

    def _figures(self) -> list[str]:
        if self._machine.simulated:
            return ["**A rehearsal on a simulator: nothing here says how fast a GPU is.**"]
        figures = Figures()
        try:
            figures.read(self._out, self._document(), gpu_only=False)
        except (ValueError, KeyError, TypeError) as error:  # The verdicts matter more.
            return [f"**The figures could not be read: {error!r}**"]
        if not self._machine.real_gpu:
            figures.python = ""
        sweep = self._out / "sweep.md"
        swept = any(row.file == sweep.name for row in self._rows.values()) and sweep.exists()
        return [page.render(figures), sweep.read_text(encoding="utf-8").strip() if swept else ""]
