"""Parquet files and shards, and the folders of `datasets.Dataset.save_to_disk`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .._arrow import class_names_of, holds_numbers
from .._columns import LABEL_COLUMNS, is_mask, is_sequence
from .common import (
    Part,
    Roles,
    Row,
    Source,
    find_column,
    find_optional,
    format_of,
    is_parquet_shard,
    listed,
    refuse,
)
from .floats import check_typed_floats
from .lines import read_json, require_file
from .progress import report_progress, start_progress

_BATCH_BYTES = 1 << 20
_TEXT_BATCH_ROWS = 256
_TABLE_BATCH_ROWS = 1 << 14
_SPLIT = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|test(?:ing)?|dev|eval(?:uation)?|val|valid(?:ation)?)(?![a-z])"
)


def _parquet_batches(reader: pq.ParquetFile, columns: list[str], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Batches have fewer rows where rows are large, so that huge cells are not unpacked by the hundred."""
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        yield from reader.iter_batches(min(max(fitting, 1), most_rows), row_groups=[number], columns=columns)


@dataclass(frozen=True)
class _Shard:
    path: Path
    is_parquet: bool
    shown: Sequence[str] | None = None
    """The columns that `Dataset.set_format` had chosen, if any."""

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """The reader, and the file below it."""
        require_file(self.path)
        try:
            if self.is_parquet:
                # Buffered, or else a whole row group is read at once.
                with self.path.open("rb") as file:
                    yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), file
            else:
                with pa.memory_map(bytes(self.path)) as mapped:
                    yield pa.ipc.open_stream(mapped), mapped
        except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
            refuse(self.path, f"this cannot be read as {'Parquet' if self.is_parquet else 'Arrow'}: {error}")

    def schema(self) -> pa.Schema:
        with self._opened() as (reader, _):
            return reader.schema_arrow if self.is_parquet else reader.schema

    def table(self, columns: list[str]) -> pa.Table:
        whole = self.schema()
        schema = pa.schema([whole.field(name) for name in columns], whole.metadata)
        return pa.Table.from_batches(list(self.batches(columns, _TABLE_BATCH_ROWS)), schema)

    def batches(self, columns: list[str], parquet_rows: int) -> Iterator[pa.RecordBatch]:
        start_progress(f"Reading {self.path.name}")
        rows = 0
        with self._opened() as (reader, file):
            for batch in _parquet_batches(reader, columns, parquet_rows) if self.is_parquet else reader:
                chosen = batch.select(columns)
                chosen.validate(full=True)  # Arrow does not otherwise check a mapped file's offsets.
                rows += len(batch)
                if self.is_parquet:
                    report_progress(rows, reader.metadata.num_rows)
                else:
                    report_progress(file.tell(), file.size())
                yield chosen
            if self.is_parquet and rows != reader.metadata.num_rows:  # Arrow skips a page of an unknown type.
                refuse(
                    self.path,
                    f"this is damaged: it has {rows} of the {reader.metadata.num_rows} rows that it lists",
                )


def _read_state(file: Path, key: str) -> dict[str, Any]:
    content = read_json(file)
    if not isinstance(content, dict) or not isinstance(content.get(key), list):
        refuse(file, f"there is no list {key!r} in it, so save_to_disk did not write it")
    return content


def _dataset_shards(folder: Path) -> list[_Shard]:
    if (splits_file := folder / "dataset_dict.json").exists():
        splits = ", ".join(str(folder / str(split)) for split in _read_state(splits_file, "splits")["splits"])
        refuse(folder, f"this is a DatasetDict; choose one of its splits: {splits}")
    state = _read_state(folder / "state.json", "_data_files")
    names = [entry.get("filename") if isinstance(entry, dict) else None for entry in state["_data_files"]]
    if not names or not all(isinstance(name, str) for name in names):
        refuse(folder / "state.json", "'_data_files' must name each shard, and at least one")
    if state.get("_indices_data_files"):
        refuse(folder, "its rows are chosen by an index file; load it with datasets, and save it again")
    shown = None if state.get("_output_all_columns") else state.get("_format_columns")
    return [_Shard(folder / str(name), False, shown) for name in names]


def _counting_order(path: Path) -> list[str | int]:
    """Puts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name))]


def _parquet_shards(folder: Path) -> list[_Shard]:
    files = sorted(filter(is_parquet_shard, folder.iterdir()), key=_counting_order)
    below = (file for file in folder.glob("[!._]*/**/*") if is_parquet_shard(file))
    if stray := next(below, None):
        refuse(folder, f"shards lie in it and also below it, as {stray} does; name the files to read")
    splits = sorted({"-".join(words) for file in files if (words := _SPLIT.findall(file.stem.lower()))})
    if len(splits) > 1:
        refuse(folder, f"its shards belong to several splits, {listed(splits)}; name the files to read")
    return [_Shard(file, True) for file in files]


def _shards(path: Path) -> list[_Shard]:
    if not path.is_dir():
        return [_Shard(path, True)]
    return _dataset_shards(path) if format_of(path) == "saved_dataset" else _parquet_shards(path)


def _open(shard: _Shard, columns: Sequence[str], optional: Sequence[str]) -> Source:
    schema = shard.schema()
    names = [schema.names[find_column(name, schema.names, shard.path)] for name in columns]
    class_names = class_names_of(schema, names[-1])
    names += [
        None if i is None else schema.names[i] for i in find_optional(optional, schema.names, shard.path)
    ]
    present = [name for name in dict.fromkeys(names) if name is not None]

    def rows() -> Iterator[Row]:
        first = 0
        for batch in shard.batches(present, _TEXT_BATCH_ROWS):
            values = ([None] * len(batch) if name is None else batch[name].to_pylist() for name in names)
            yield from enumerate(zip(*values, strict=True), first)
            first += len(batch)

    return Source(shard.path, rows, typed=True, class_names=class_names)


def open_shards(path: Path, columns: Sequence[str], optional: Sequence[str]) -> list[Source]:
    return [_open(shard, columns, optional) for shard in _shards(path)]


def _needed(shard: _Shard, columns: Sequence[str] | None) -> list[str]:
    schema = shard.schema()
    if columns is None:  # Ids and labels are read even as text, so that the corpus can refuse them.
        shown = (field for field in schema if shard.shown is None or field.name in shard.shown)
        columns = [
            f.name for f in shown if holds_numbers(f.type) or is_sequence(f.name) or f.name in LABEL_COLUMNS
        ]
    for name in columns:
        if name not in schema.names:
            refuse(shard.path, f"there is no column {name!r}, only {listed(schema.names)}")
        if schema.names.count(name) > 1:
            refuse(shard.path, f"two columns are named {name!r}")
    return list(dict.fromkeys(columns))


def _read_shard(shard: _Shard, columns: Sequence[str] | None) -> Part:
    needed, available = _needed(shard, columns), shard.schema().names
    masks = [name for name in available if is_mask(name) and name not in needed]
    return Part(shard.path, shard.table(needed + masks), available, extra_masks=masks)


def read_shards(path: Path, columns: Sequence[str] | None, roles: Roles) -> list[Part]:
    """Each shard, in order, with the columns asked for or else the columns that a corpus would keep."""
    parts = [_read_shard(shard, columns) for shard in _shards(path)]
    check_typed_floats(parts, roles)
    return parts
