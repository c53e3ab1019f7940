"""A progress bar that readers report to. Only the command line shows it, and only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_bar: ContextVar[Any] = ContextVar("bar", default=None)
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"


@contextmanager
def showing_progress() -> Iterator[None]:
    with tqdm(desc="Starting", total=1, bar_format=_FORMAT, miniters=0, disable=None, leave=False) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def start_progress(task: str) -> None:
    if (bar := _bar.get()) is not None:
        bar.set_description_str(task, refresh=False)
        bar.reset()


def report_progress(done: int, total: int) -> None:
    if (bar := _bar.get()) is not None:
        bar.update(min(done / max(total, 1), 1) - bar.n)
