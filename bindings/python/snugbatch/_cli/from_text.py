"""`prepare` for text: one pass checks every row and learns the labels, and a second tokenizes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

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

_TOTALS = ("total", "totals", "grand total", "sum")  # What a spreadsheet puts below a table.


@dataclass
class Tally:
    examples: int = 0
    empty_rows: int = 0
    empty_texts: int = 0
    first_empty_text: str | None = None


def _problem_of(text: object) -> str | None:
    if not isinstance(text, str):
        return f"has {'a null' if text is None else quoted(text)}, where it needs text"
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"has {text[error.start]!a}, which is half of a character"
    return None


def check(sources: Sequence[Source], text_columns: Sequence[str], labels: Labels | None) -> Tally:
    """Each row has a value for each of `text_columns`, and then its label."""
    tally = Tally()
    if labels:
        labels.use_class_names(sources)
    with tqdm(desc="Checking", unit=" rows", unit_scale=True, disable=None, leave=False) as progress:
        for source in sources:
            for number, values in source.rows():
                progress.update()
                if values is None:
                    tally.empty_rows += 1
                    continue
                tally.examples += 1
                texts = values[: len(text_columns)]
                for column, text in zip(text_columns, texts, strict=True):
                    if problem := _problem_of(text):
                        refuse(source.where(number), f"column {column!r} {problem}")
                if not all(str(text).strip() for text in texts):
                    tally.empty_texts += 1
                    tally.first_empty_text = tally.first_empty_text or source.where(number)
                if labels:
                    labels.add(values[-1], source, number)
                    if texts and labels.ends_with_sum() and folded(str(texts[0])).strip(":") in _TOTALS:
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


def tokenize(
    sources: Sequence[Source], texts: int, encoder: Encoder, labels: Labels | None, examples: int, to: Path
) -> None:
    """Writes the columns into the folder `to`. Each row starts with `texts` texts."""

    def characters(values: Sequence[Any]) -> int:
        return sum(len(str(text)) for text in values[:texts])

    writer = _ColumnWriter(to)
    done = 0
    with tqdm(desc="Tokenizing", total=examples, unit=" rows", unit_scale=True, disable=None) as progress:
        for source in sources:
            filled: Iterator[Sequence[Any]] = (values for _, values in source.rows() if values is not None)
            for chunk in in_chunks(filled, characters, _CHUNK_CHARACTERS, _CHUNK_ROWS):
                ragged, per_example = encoder.columns([values[:texts] for values in chunk])
                for name, rows in ragged.items():
                    writer.append_rows(
                        name, rows, np.dtype("u1") if name == "token_type_ids" else encoder.id_type
                    )
                for name, numbers in per_example.items():
                    writer.append(name, np.array(numbers, np.int32))
                if labels:
                    writer.append("label", labels.encode([values[-1] for values in chunk], source))
                progress.update(len(chunk))
                done += len(chunk)
    if done != examples:
        refuse(
            sources[0].path, f"the input changed while it was read, from {examples:,} examples to {done:,}"
        )
