"""What the two passes of `prepare` share: the first checks and counts, and the second writes in chunks."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from tqdm import tqdm

from .._reading.common import Source, quoted, refuse
from .._reading.lines import in_chunks

# A chunk is large enough to keep every core busy. The tokenizer holds about 100 bytes for each token.
_CHUNK_CHARACTERS = 1 << 20
_CHUNK_ROWS = 4096
_MOST_BYTES_IN_AN_EXAMPLE = 1 << 24  # In UTF-8. The tokenizer needs about 100 times as much memory.

FilledRow = tuple[int, Sequence[Any]]


@dataclass
class Cases:
    """How often something happened that the user should hear of, and where it first did."""

    count: int = 0
    first: str | None = None

    def add(self, where: str, count: int = 1) -> None:
        self.count += count
        self.first = self.first or where


@dataclass
class Tally:
    examples: int = 0
    empty_rows: int = 0
    empty_texts: Cases = field(default_factory=Cases)

    def filled_rows(self, source: Source) -> Iterator[FilledRow]:
        """The rows that are not empty. Counts both kinds."""
        for number, values in source.rows():
            if values is None:
                self.empty_rows += 1
            else:
                self.examples += 1
                yield number, values

    def require_examples(self, sources: Sequence[Source]) -> None:
        if self.examples == 0:
            refuse(sources[0].path, "there is no example in it")


def problem_of_text(text: object) -> str | None:
    if not isinstance(text, str):
        return f"has {'a null' if text is None else quoted(text)}, where it needs text"
    if (nul := text.find("\0")) >= 0:
        return f"has a NUL at character {nul + 1:,}, so it is not text; delete the NUL"
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"has {text[error.start]!a}, which is half of a character"
    return None


def check_size(size: int, source: Source, number: int) -> None:
    if size > _MOST_BYTES_IN_AN_EXAMPLE:
        problem = f"this example has {size:,} bytes of text, but the limit is {_MOST_BYTES_IN_AN_EXAMPLE:,}"
        refuse(source.where(number), f"{problem}; split it into several examples")


def chunks(
    sources: Sequence[Source], characters: Callable[[Sequence[Any]], int], examples: int
) -> Iterator[tuple[Source, list[FilledRow]]]:
    """The second pass, with a progress bar. `examples` is the count of the first pass."""
    again = Tally()
    with tqdm(desc="Tokenizing", total=examples, unit=" rows", unit_scale=True, disable=None) as progress:
        for source in sources:
            rows = again.filled_rows(source)
            for chunk in in_chunks(rows, lambda row: characters(row[1]), _CHUNK_CHARACTERS, _CHUNK_ROWS):
                yield source, chunk
                progress.update(len(chunk))
    if again.examples != examples:
        change = f"from {examples:,} examples to {again.examples:,}"
        refuse(sources[0].path, f"the input changed while it was read, {change}")


class ColumnWriter:
    """Appends to the .npy files of a corpus folder, so that memory does not grow with the corpus."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: Counter[str] = Counter()

    def append(self, name: str, values: NDArray[Any]) -> None:
        path = self._folder / f"{name}.npy"
        try:
            with path.open("r+b" if name in self._sizes else "wb") as file:
                self._sizes[name] += len(values)
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": (self._sizes[name],)}
                np.lib.format.write_array_header_1_0(file, header)  # NumPy leaves room for the size to grow.
                file.seek(0, os.SEEK_END)
                file.write(values.data)
        except OSError as error:  # A failed write names no file.
            raise OSError(error.errno, error.strerror, str(path)) from None

    def append_rows(self, name: str, rows: Sequence[Sequence[int]], dtype: DTypeLike) -> None:
        if name not in self._sizes:
            self.append(f"{name}.offsets", np.zeros(1, np.int64))
        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
        self.append(f"{name}.offsets", self._sizes[name] + ends)
        self.append(name, np.fromiter(chain.from_iterable(rows), dtype, int(ends[-1])))
