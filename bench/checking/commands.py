"""Runs commands under one deadline, with their output going straight into the log."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from checking.steps import FailureError, SkipError

Command = Sequence[str | Path]
Environment = Mapping[str, str | None]
"""Changes to ours. None removes a variable."""

SECONDS_TO_DIE = 3
KEPT_BYTES = 150_000  # Of each end of a command's output, so that the log stays small enough to bring back.
TROUBLE = re.compile(r"^.*(?:FAILED|[Ee]rror\b|ERROR|Invalid |Race reported|Uninitialized ).*$", re.MULTILINE)


def environment(changes: Environment) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


@dataclass(frozen=True)
class Finished:
    status: int
    text: str
    stopped: str
    """Why, if it did not end by itself."""

    def require_success(self, progress: str = "") -> str:
        """Returns the output. `progress` says how far the command got."""
        if self.status == 0:
            return self.text
        telling = TROUBLE.findall(self.text)[:1] or self.text.strip().splitlines()[-1:]
        parts = [self.stopped or f"exit status {self.status}", progress, *telling]
        raise FailureError("; ".join(part.strip()[:250] for part in parts if part))


@dataclass(frozen=True)
class Job:
    process: "subprocess.Popen[bytes]"
    sink: BinaryIO
    offset: int
    end: float
    why_stopped: str


class Runner:
    def __init__(self, log: Path, deadline: float, scale: int) -> None:
        self._end = time.monotonic() + deadline
        self._deadline, self._scale = deadline, scale
        self._cleanup = ExitStack()
        log.write_bytes(b"")
        self._log: BinaryIO = self._cleanup.enter_context(log.open("a+b", buffering=0))

    def close(self) -> None:
        """Also stops whatever still runs."""
        self._cleanup.close()

    def note(self, text: str) -> None:
        self._log.write(f"{text}\n".encode())

    def require_time(self) -> float:
        if (left := self._end - time.monotonic()) < 1:
            raise SkipError(f"no time left of {self._deadline:g} s; name this part in a run of its own")
        return left

    def run(
        self, command: Command, seconds: int, env: Environment | None = None, stdout: Path | None = None
    ) -> Finished:
        return self.wait(self._start(command, seconds, env or {}, self._log, stdout))

    def start_aside(self, command: Command, seconds: int, env: Environment) -> Job:
        """Its output joins the log in `wait`."""
        sink = self._cleanup.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        return self._start(command, seconds, env, sink, None)

    def wait(self, job: Job) -> Finished:
        status = job.process.wait()
        job.sink.seek(job.offset)
        output = job.sink.read()
        if job.sink is self._log:
            self._log.truncate(job.offset)
        if len(output) > 2 * KEPT_BYTES:
            self._log.write(output[:KEPT_BYTES] + b"\n[output left out]\n" + output[-KEPT_BYTES:])
        else:
            self._log.write(output)
        late = status != 0 and time.monotonic() >= job.end
        text = output.decode(errors="replace").partition("\n")[2]  # Less the command.
        return Finished(status, text, job.why_stopped if late else "")

    def _start(
        self, command: Command, seconds: int, env: Environment, sink: BinaryIO, stdout: Path | None
    ) -> Job:
        limit, left = seconds * self._scale, self.require_time()
        why = f"stopped after {limit} s (SNUGBATCH_TIME_SCALE multiplies that)"
        if left < limit:
            why = f"stopped at the deadline of {self._deadline:g} s (SNUGBATCH_DEADLINE sets that)"
        allowed = min(limit, left)
        end, offset = time.monotonic() + allowed, sink.seek(0, os.SEEK_END)
        sink.write(f"$ {shlex.join(map(str, command))}\n".encode())
        with ExitStack() as stack:
            # timeout stops the command's children too, even if we have been killed by then.
            process = subprocess.Popen(
                ["timeout", f"--kill-after={SECONDS_TO_DIE}", str(allowed), *command],
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(stdout.open("ab")) if stdout else sink,
                stderr=sink,
            )
        self._cleanup.callback(process.terminate)
        return Job(process, sink, offset, end, why)
