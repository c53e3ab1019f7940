"""A step of the check, and how it can end."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum


class Verdict(str, Enum):
    PASSED = "passed"
    PARTLY_SKIPPED = "partly skipped"
    SKIPPED = "skipped"
    FAILED = "FAILED"
    UNFINISHED = "UNFINISHED"
    NOT_STARTED = "NOT STARTED"


class SkipError(Exception):
    """The step cannot run on this machine."""


class FailureError(Exception):
    """The step ran, and went wrong."""


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""


def passed(detail: str = "", but: str = "") -> Outcome:
    """`but` says what was left out."""
    if but:
        return Outcome(Verdict.PARTLY_SKIPPED, f"{detail}; {but}" if detail else but)
    return Outcome(Verdict.PASSED, detail)


@dataclass(frozen=True)
class Step:
    name: str
    action: Callable[[], Outcome]
    targets: tuple[str, ...] = ()
    """What must be built first."""
    obstacle: str = ""
    """Why it cannot run, if that is known before building."""
    file: str = ""
    """What it writes into OUTDIR."""
