"""Readers of files that the core does not map: text, JSON Lines, Parquet and `save_to_disk` folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .arrow_files import open_shards, read_shards
from .common import Part, Roles, Row, Source, format_of, refuse
from .delimited import TextOptions, open_delimited
from .json_lines import open_json_lines, read_json_lines
from .lines import read_lines
from .multiline import refuse_multiline_records

TABLE_FORMATS = ("json_lines", "parquet", "saved_dataset")
"""The formats of tokenized data that are read through Arrow."""


def _plain_rows(path: Path, encoding: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        yield number, (line.removesuffix("\n"),) if line.strip() else None


def open_sources(path: Path, columns: Sequence[str], options: TextOptions) -> list[Source]:
    """A source of text for each file in `path`. With no columns, each line is a text."""
    kind = format_of(path)
    if kind == "other" and path.is_dir():
        problem = "this folder has no Parquet shards, and save_to_disk did not write it"
        refuse(path, f"{problem}; name the files to read")
    if not columns and (kind != "other" or options.separator or options.quotes):
        refuse(path, "it has columns; say which to tokenize with --text")
    if kind not in TABLE_FORMATS and not options.one_per_line:
        refuse_multiline_records(path, options.encoding)
    if not columns:
        return [Source(path, lambda: _plain_rows(path, options.encoding))]
    if kind == "json_lines":
        return [open_json_lines(path, columns, options.encoding)]
    if kind in ("parquet", "saved_dataset"):
        return open_shards(path, columns)
    return [open_delimited(path, columns, options)]


def read_parts(
    path: Path, columns: Sequence[str] | None, roles: Roles, encoding: str | None = None
) -> list[Part]:
    if isinstance(columns, str):
        raise TypeError(f"snugbatch: columns is {columns!r} but must be a list of names")
    if format_of(path) == "json_lines":
        return [read_json_lines(path, columns, encoding, roles)]
    return read_shards(path, columns, roles)
