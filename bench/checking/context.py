"""What every part is given."""

from dataclasses import dataclass
from pathlib import Path

from checking.commands import Runner
from checking.machine import Machine


@dataclass(frozen=True)
class Context:
    machine: Machine
    runner: Runner
    out: Path
