"""The hidden folder in which `prepare` works, and its removal however the command ends."""

import fcntl
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

_PREFIX = ".snugbatch-"
_LOCK = "prepare.lock"
_COLUMNS = "columns"


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP raise SystemExit, so that cleanup runs. A signal that is ignored stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    taken = [each for each in signals if signal.getsignal(each) == signal.SIG_DFL]

    def stop(number: int, _frame: object) -> NoReturn:
        for each in taken:  # A second signal must not cut the cleanup short.
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    try:
        for each in taken:
            signal.signal(each, stop)
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def _remove(folder: Path) -> None:
    # The lock file goes last, so that the next run can finish the job. On NFS, a mapped file cannot go yet.
    shutil.rmtree(folder / _COLUMNS, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Removes the folders of runs that were killed. The system released their locks when they died."""
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), lock.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not lock.parent.is_symlink():
                _remove(lock.parent)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        # The file gets its name only once it is locked, or another run could take it for abandoned.
        with (folder / "new").open("wb") as file:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (folder / "new").rename(folder / _LOCK)
            (folder / _COLUMNS).mkdir()
            yield folder / _COLUMNS
    finally:
        _remove(folder)
