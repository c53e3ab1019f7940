"""`prepare` for files that are already tokenized."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from .._arrow import holds_numbers
from .._columns import LABEL_COLUMNS, holds_ids, is_audio
from .._corpus import Corpus, concat
from .._files import load
from .._reading import TABLE_FORMATS, open_sources, read_parts
from .._reading.common import Part, Roles, Source, format_of, matching, refuse
from .._reading.delimited import TextOptions
from .._reading.joining import corpus_of
from .._reading.progress import report_progress, start_progress
from .._reading.unreadable import refuse_unreadable
from .common import declared
from .from_text import TextColumns, check
from .labels import Labels
from .sequences import check_sequences

_NEEDS_TOKENIZER = "for text, give --tokenizer, and --text, --messages or --words if the file has columns"
_BARE_TOKENS = (
    "prepare does not take bare tokens, or a .bin without its .idx; "
    "in Python, snugbatch.load opens bare tokens, and snugbatch.save makes a folder of them"
)


def _is_bare(path: Path) -> bool:
    has_index = path.with_suffix(".idx").exists() or Path(f"{path}.idx").exists()
    return path.suffix == ".npy" or (path.suffix == ".bin" and not has_index)


def _left_out(parts: Sequence[Part], corpus: Corpus, label: str | None) -> list[str]:
    names: list[str] = []
    for part in parts:
        kept = set(corpus.columns)
        if label is not None:  # The --label column replaces any column named `label`.
            kept = kept - {"label"} | {part.available[i] for i in matching(label, part.available)}
        names += [name for name in part.available if name not in kept]
    return list(dict.fromkeys(names))


def _relabelled(part: Part, source: Source, column: str, labels: Labels) -> Part:
    names = part.table.column_names
    replaced = {"label", *(names[index] for index in matching(column, names))}
    table = part.table.select([name for name in names if name not in replaced])
    if "labels" in table.column_names:
        refuse(part.path, "--label would clash with its column 'labels'; --columns leaves that out")
    ids = labels.encode([values[0] for _, values in source.rows() if values is not None], source)
    return part._replace(table=table.append_column("label", pa.array(ids)).replace_schema_metadata())


def _check_columns(part: Part, roles: Roles, relabelled: bool) -> None:
    names = part.table.column_names
    if not any(holds_ids(name, roles) or is_audio(name) for name in [*names, *roles]):
        other = "for ids or frames under another name, give --role COLUMN=sequence"
        refuse(part.path, f"there is no column input_ids; {_NEEDS_TOKENIZER}; {other}")
    for name in () if relabelled else set(LABEL_COLUMNS) & set(names):
        if not holds_numbers(part.table.schema.field(name).type):
            refuse(part.path, f"column {name!r} holds text; --label {name} gives each name an id")


def _mapped(paths: Sequence[Path], columns: Sequence[str] | None, roles: Roles) -> Corpus:
    start_progress("Checking")
    shards = []
    for path in paths:
        shards.append(declared(load(path), path, columns, roles))
        report_progress(len(shards), len(paths))
    return concat(shards)


def read_tokenized(
    paths: Sequence[Path], columns: Sequence[str] | None, roles: Roles, labels: Labels | None, encoding: str
) -> tuple[Corpus, int, list[str]]:
    """The corpus, the number of empty rows that were skipped, and the columns that were left out."""
    if not all(format_of(path) in TABLE_FORMATS for path in paths):
        for path in paths:
            refuse_unreadable(path)
            if path.is_file() and _is_bare(path):
                refuse(path, _BARE_TOKENS)
            is_text = format_of(path) not in TABLE_FORMATS and path.suffix not in (".bin", ".idx")
            if path.is_file() and is_text:
                refuse(path, f"this is not a format of tokenized data; {_NEEDS_TOKENIZER}")
        if labels:
            refuse("--label", "this needs a --tokenizer, or else JSON, Parquet or save_to_disk folders")
        return _mapped(paths, columns, roles), 0, []

    parts = [part for path in paths for part in read_parts(path, columns, roles, encoding)]
    empty_rows = sum(part.empty_rows for part in parts)
    for part in parts:
        _check_columns(part, roles, relabelled=labels is not None)
    if labels is None:
        corpus = corpus_of(parts, columns, roles, check_sequences)
        return corpus, empty_rows, _left_out(parts, corpus, None)
    sources = [each for path in paths for each in open_sources(path, [labels.column], TextOptions(encoding))]
    check(sources, TextColumns(), labels)
    pairs = zip(parts, sources, strict=True)
    relabelled = [_relabelled(part, source, labels.column, labels) for part, source in pairs]
    corpus = corpus_of(relabelled, None, roles, check_sequences)
    return corpus._name_labels(labels.names), empty_rows, _left_out(parts, corpus, labels.column)
