"""Parallel text: each line of one file belongs with the same line of another."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from .common import Row, Source, at_line, counted, refuse
from .lines import read_lines


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """Some programs end a line at a stray carriage return and others do not, so it could shift the pairs."""
    first_return, has_newline = None, False
    for number, line in enumerate(read_lines(path, encoding, keep_ends=True), 1):
        has_newline |= line.endswith("\n")
        if first_return is None and line.endswith("\r"):
            first_return = number
        if first_return and has_newline:
            problem = "a carriage return here may or may not end the line"
            refuse(at_line(path, first_return), rf"{problem}; if it does not, `tr -d '\r'` removes it")
        yield line.rstrip("\r\n")


def open_parallel(source: Path, target: Path, encoding: str) -> Source:
    def rows() -> Iterator[Row]:
        sources = targets = 0
        for first, second in zip_longest(_lines(source, encoding), _lines(target, encoding)):
            sources += first is not None
            targets += second is not None
            if first is not None and second is not None:
                yield sources, (first, second) if first.strip() or second.strip() else None
        if sources != targets:
            problem = f"it has {counted(sources, 'line')}, but {target} has {targets:,}, counting empty lines"
            refuse(source, f"{problem}; each line needs its target on the same line of the other file")

    return Source(source, rows, locate=lambda number: f"{source} and {target}, line {number}")
