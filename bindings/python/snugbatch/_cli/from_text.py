"""`prepare` for text: one pass checks every row and learns the labels, and a second tokenizes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .._reading.common import Source, folded, quoted, refuse
from .._reading.lines import in_chunks
from .labels import Labels
from .tokenizing import Encoder, Rows

# A chunk is large enough to keep every core busy. The tokenizer holds about 100 bytes for each token.
_CHUNK_CHARACTERS = 1 << 20
_CHUNK_ROWS = 4096
_MOST_BYTES_IN_AN_EXAMPLE = 1 << 24  # In UTF-8. The tokenizer needs about 100 times as much memory.

_TOTALS = ("total", "totals", "grand total", "sum")  # What a spreadsheet puts below a table.


@dataclass(frozen=True)
class TextColumns:
    """The columns of text with which each row starts."""

    first: Sequence[str] = ()
    """These are joined into the example's first text."""
    second: str | None = None
    between: str = "\n"

    @property
    def names(self) -> list[str]:
        return [*self.first, *([] if self.second is None else [self.second])]

    def texts(self, values: Sequence[Any]) -> list[str]:
        count = len(self.first)
        first = self.between.join(filter(None, values[:count]))
        return [first] if self.second is None else [first, values[count]]


@dataclass
class Tally:
    examples: int = 0
    empty_rows: int = 0
    empty_texts: int = 0
    first_empty_text: str | None = None
    doubled: int = 0
    """Examples whose text already has a special token where the tokenizer adds it."""
    first_doubled: str | None = None


def _problem_of(text: object) -> str | None:
    if not isinstance(text, str):
        return f"has {'a null' if text is None else quoted(text)}, where it needs text"
    if (nul := text.find("\0")) >= 0:
        return f"has a NUL at character {nul + 1:,}, so it is not text; delete the NUL"
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"has {text[error.start]!a}, which is half of a character"
    return None


def _check_texts(values: Sequence[Any], columns: TextColumns, source: Source, number: int) -> list[str]:
    size = 0
    for name, text in zip(columns.names, values, strict=False):  # A label may follow the texts.
        if problem := _problem_of(text):
            refuse(source.where(number), f"column {name!r} {problem}")
        size += len(text.encode())
    if size > _MOST_BYTES_IN_AN_EXAMPLE:
        problem = f"this example has {size:,} bytes of text, but the limit is {_MOST_BYTES_IN_AN_EXAMPLE:,}"
        refuse(source.where(number), f"{problem}; split it into several examples")
    return columns.texts(values)


def check(sources: Sequence[Source], columns: TextColumns, labels: Labels | None) -> Tally:
    """Each row has a value for each of `columns`, and then its label."""
    tally = Tally()
    if labels:
        labels.use_class_names(sources)
    for source in sources:
        for number, values in source.rows():
            if values is None:
                tally.empty_rows += 1
                continue
            tally.examples += 1
            texts = _check_texts(values, columns, source, number)
            if not all(map(str.strip, texts)):
                tally.empty_texts += 1
                tally.first_empty_text = tally.first_empty_text or source.where(number)
            if labels:
                labels.add(values[-1], source, number)
                if labels.ends_with_sum() and folded(texts[0]).strip(":") in _TOTALS:
                    refuse(source.where(number), "this row adds up the labels above it; delete it")
    if tally.examples == 0:
        refuse(sources[0].path, "there is no example in it")
    if labels:
        labels.finish()
    return tally


class _ColumnWriter:
    """Appends to the .npy files of a corpus folder, so that memory does not grow with the corpus."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: Counter[str] = Counter()

    def append(self, name: str, values: NDArray[Any]) -> None:
        with (self._folder / f"{name}.npy").open("r+b" if name in self._sizes else "wb") as file:
            self._sizes[name] += len(values)
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": (self._sizes[name],)}
            np.lib.format.write_array_header_1_0(file, header)  # NumPy leaves room for the size to grow.
            file.seek(0, os.SEEK_END)
            file.write(values.data)

    def append_rows(self, name: str, rows: Rows, dtype: np.dtype[Any]) -> None:
        if name not in self._sizes:
            self.append(f"{name}.offsets", np.zeros(1, np.int64))
        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
        self.append(f"{name}.offsets", self._sizes[name] + ends)
        self.append(name, np.fromiter(chain.from_iterable(rows), dtype, int(ends[-1])))


class _Example(NamedTuple):
    number: int
    texts: list[str]
    label: object

    def characters(self) -> int:
        return sum(map(len, self.texts))


def _chunks(source: Source, columns: TextColumns) -> Iterator[list[_Example]]:
    examples = (
        _Example(number, columns.texts(values), values[-1])
        for number, values in source.rows()
        if values is not None
    )
    return in_chunks(examples, _Example.characters, _CHUNK_CHARACTERS, _CHUNK_ROWS)


def tokenize(
    sources: Sequence[Source],
    columns: TextColumns,
    encoder: Encoder,
    labels: Labels | None,
    tally: Tally,
    to: Path,
) -> None:
    """Writes the columns into the folder `to`, and adds to the `tally` that `check` made."""
    writer = _ColumnWriter(to)
    done, examples = 0, tally.examples
    with tqdm(desc="Tokenizing", total=examples, unit=" rows", unit_scale=True, disable=None) as progress:
        for source in sources:
            for chunk in _chunks(source, columns):
                encoded = encoder.columns([example.texts for example in chunk])
                for name, rows in encoded.ragged.items():
                    writer.append_rows(
                        name, rows, np.dtype("u1") if name == "token_type_ids" else encoder.id_type
                    )
                for name, numbers in encoded.per_example.items():
                    writer.append(name, np.array(numbers, np.int32))
                if labels:
                    writer.append("label", labels.encode([example.label for example in chunk], source))
                if encoded.doubled and not tally.doubled:
                    first, token = min(encoded.doubled.items())
                    tally.first_doubled = f"{token!r} at {source.where(chunk[first].number)}"
                tally.doubled += len(encoded.doubled)
                progress.update(len(chunk))
                done += len(chunk)
    if done != examples:
        refuse(
            sources[0].path, f"the input changed while it was read, from {examples:,} examples to {done:,}"
        )
