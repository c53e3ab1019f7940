"""Readers of files that the core does not map: text, JSON, Parquet and `save_to_disk` folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .arrow_files import open_shards, read_shards
from .common import Part, Roles, Row, Source, format_of, refuse
from .conll import open_conll
from .delimited import TextOptions, open_delimited
from .json_columns import read_json_columns
from .json_records import open_json
from .lines import read_lines
from .multiline import refuse_multiline_records
from .parallel import open_parallel
from .unreadable import refuse_unreadable

TABLE_FORMATS = ("json", "parquet", "saved_dataset")
"""The formats of tokenized data that are read through Arrow."""


def _plain_rows(path: Path, encoding: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        yield number, (line.removesuffix("\n"),) if line.strip() else None


def _check_path(path: Path) -> None:
    refuse_unreadable(path)
    if path.is_dir() and format_of(path) == "other":
        problem = "this folder has no Parquet shards, and save_to_disk did not write it"
        refuse(path, f"{problem}; name the files to read")


def _check_plain(path: Path, options: TextOptions) -> None:
    _check_path(path)
    if format_of(path) != "other":
        refuse(path, "it has columns; say which to tokenize with --text, --messages or --words")
    if not options.one_per_line:
        refuse_multiline_records(path, options.encoding)


def open_sources(
    path: Path, columns: Sequence[str], options: TextOptions, optional: Sequence[str] = ()
) -> list[Source]:
    """A source of text for each file in `path`. With no columns, each line is a text.

    A row has the values of `columns`, and then those of `optional`, which are None where it lacks them.
    """
    if not columns:
        _check_plain(path, options)
        return [Source(path, lambda: _plain_rows(path, options.encoding))]
    _check_path(path)
    if format_of(path) == "json":
        return [open_json(path, columns, optional, options.encoding)]
    if format_of(path) in TABLE_FORMATS:
        return open_shards(path, columns, optional)
    if not options.one_per_line:
        refuse_multiline_records(path, options.encoding)
    return [open_delimited(path, columns, optional, options)]


def open_parallel_source(source: Path, target: Path, options: TextOptions) -> Source:
    _check_plain(source, options)
    refuse_unreadable(target)
    if not target.exists():
        refuse(f"--target {target}", "there is no such file; to name a column, give --text too")
    _check_plain(target, options)
    return open_parallel(source, target, options.encoding)


def open_tagged_sources(path: Path, words: str, tags: str, options: TextOptions) -> list[Source]:
    """Each row has a list of words and a list of tags."""
    if format_of(path) in TABLE_FORMATS:
        return open_sources(path, [words, tags], options)
    _check_path(path)
    return [open_conll(path, [words, tags], options.encoding)]


def read_parts(
    path: Path, columns: Sequence[str] | None, roles: Roles, encoding: str | None = None
) -> list[Part]:
    if isinstance(columns, str):
        raise TypeError(f"snugbatch: columns is {columns!r} but must be a list of names")
    if format_of(path) == "json":
        return [read_json_columns(path, columns, encoding, roles)]
    return read_shards(path, columns, roles)
