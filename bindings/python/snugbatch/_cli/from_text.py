"""`prepare` for text: one pass checks every row and learns the labels, and a second tokenizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._reading.common import Source, folded, refuse
from .labels import Labels
from .tokenizing import Encoder
from .writing import Cases, ColumnWriter, Tally, check_size, chunks, problem_of_text

_TOTALS = ("total", "totals", "grand total", "sum")  # What a spreadsheet puts below a table.
_TYPES = {"token_type_ids": np.uint8, "word_starts": np.bool_}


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


def _check_texts(values: Sequence[Any], columns: TextColumns, source: Source, number: int) -> list[str]:
    size = 0
    for name, text in zip(columns.names, values, strict=False):  # A label may follow the texts.
        if problem := problem_of_text(text):
            lists = "; --messages takes chats, and --words with --tags takes lists of words"
            refuse(source.where(number), f"column {name!r} {problem}{lists * isinstance(text, list)}")
        size += len(text.encode())
    check_size(size, source, number)
    return columns.texts(values)


def check(sources: Sequence[Source], columns: TextColumns, labels: Labels | None) -> Tally:
    """Each row has a value for each of `columns`, and then its label."""
    tally = Tally()
    if labels:
        labels.use_class_names(sources)
    for source in sources:
        if labels:
            labels.restart_sum()
        for number, values in tally.filled_rows(source):
            texts = _check_texts(values, columns, source, number)
            if not all(map(str.strip, texts)):
                tally.empty_texts.add(source.where(number))
            if labels:
                labels.add(values[-1], source, number)
                if labels.ends_with_sum() and folded(texts[0]).strip(":") in _TOTALS:
                    remedy = "delete it, or if it is an example, make it the first row"
                    refuse(source.where(number), f"this row adds up the labels above it; {remedy}")
    tally.require_examples(sources)
    if labels:
        labels.finish()
    return tally


def tokenize(
    sources: Sequence[Source],
    columns: TextColumns,
    encoder: Encoder,
    labels: Labels | None,
    examples: int,
    to: Path,
) -> Cases:
    """Writes the columns into the folder `to`.

    Returns the examples whose text already has a special token where the tokenizer adds it.
    """
    writer, doubled, count = ColumnWriter(to), Cases(), len(columns.names)
    for source, chunk in chunks(sources, lambda values: sum(map(len, values[:count])), examples):
        encoded = encoder.columns([columns.texts(values) for _, values in chunk])
        for name, rows in encoded.ragged.items():
            writer.append_rows(name, rows, _TYPES.get(name, encoder.id_type))
        for name, numbers in encoded.per_example.items():
            writer.append(name, np.array(numbers, np.int32))
        if labels:
            writer.append("label", labels.encode([values[-1] for _, values in chunk], source))
        if encoded.doubled:
            first, token = min(encoded.doubled.items())
            doubled.add(f"{token!r} at {source.where(chunk[first][0])}", len(encoded.doubled))
    return doubled
