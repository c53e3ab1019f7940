"""`prepare` for words with tags. The first token of each word gets the word's tag."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._reading.common import Source, counted, quoted, refuse
from .labels import Labels, number_in
from .tokenizing import WordEncoder
from .writing import Cases, ColumnWriter, Tally, check_size, chunks, problem_of_text

_NO_LABEL = -100


def _is_untagged(tag: object, source: Source) -> bool:
    in_test_set = tag == -1 and bool(source.class_names)  # As datasets marks them.
    return in_test_set or tag in (_NO_LABEL, str(_NO_LABEL))


def _problem_of(values: Sequence[Any], columns: Sequence[str]) -> str | None:
    words, tags = values
    for name, value in zip(columns, values, strict=True):
        if not isinstance(value, list):
            return f"column {name!r} has {quoted(value)}, where it needs a list with an item for each word"
    if len(words) != len(tags):
        return f"there are {counted(len(words), 'word')} but {counted(len(tags), 'tag')}; each word needs one"
    problem = next(filter(None, map(problem_of_text, words)), None)
    return problem and f"column {columns[0]!r} {problem}"


def check(sources: Sequence[Source], words_column: str, labels: Labels) -> Tally:
    """Each row has a list of words and a list of tags."""
    tally = Tally()
    labels.use_class_names(sources)
    has_ids = labels.names is None and labels.kind != "name"
    seen: set[object] = set()
    for source in sources:
        for number, values in tally.filled_rows(source):
            if problem := _problem_of(values, (words_column, labels.column)):
                refuse(source.where(number), problem)
            words, tags = values
            check_size(len(" ".join(words).encode()), source, number)
            if not words:
                tally.empty_texts.add(source.where(number))
            for tag in tags:
                if _is_untagged(tag, source):
                    continue
                labels.add(tag, source, number)
                if has_ids and tag not in seen:
                    seen.add(tag)
                    _check_id(tag, labels.column, source.where(number))
    tally.require_examples(sources)
    labels.finish()
    return tally


def _check_id(tag: object, column: str, where: str) -> None:
    number = number_in(tag)
    if number is not None and (number != int(number) or not 0 <= number < 2**31):
        problem = f"column {column!r} has {quoted(tag)}, but the ids of tags are whole numbers from 0"
        refuse(where, f"{problem}; give --label-type name to take each tag as a name")


def _aligned(tags: Sequence[int], word_of_token: Sequence[int | None]) -> tuple[list[int], list[int]]:
    """The tokens' labels, and the words that have no token."""
    waiting: dict[int | None, int] = dict(enumerate(tags))
    labels = [waiting.pop(word, _NO_LABEL) for word in word_of_token]
    return labels, [word for word in waiting if word is not None]


def tokenize(
    sources: Sequence[Source], encoder: WordEncoder, labels: Labels, examples: int, to: Path
) -> Cases:
    """Writes the columns into the folder `to`. Returns the words that have no token."""
    writer, lost = ColumnWriter(to), Cases()
    for source, chunk in chunks(sources, lambda values: sum(map(len, values[0])) + len(values[0]), examples):
        distinct = list({tag for _, (_, tags) in chunk for tag in tags if not _is_untagged(tag, source)})
        ids = dict(zip(distinct, map(int, labels.encode(distinct, source)), strict=True))
        encodings = encoder.encode([words for _, (words, _) in chunk])
        rows = []
        for (number, (words, tags)), encoding in zip(chunk, encodings, strict=True):
            row, without = _aligned([ids.get(tag, _NO_LABEL) for tag in tags], encoding.word_ids)
            rows.append(row)
            if without:
                lost.add(f"{words[without[0]]!a} in {source.where(number)}", len(without))
        writer.append_rows("input_ids", [encoding.ids for encoding in encodings], encoder.id_type)
        writer.append_rows("labels", rows, np.int32)
    return lost
