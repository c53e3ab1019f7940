"""From the data that people have in memory to columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from . import _core
from ._arrow import LEAVE_OUT, column_of, is_wanted, label_names_of
from ._columns import (
    TIME_FIRST,
    Column,
    Values,
    decide_shapes,
    is_audio,
    is_sequence,
    offsets_of,
    refuse_column,
)

Gathered = tuple[list[Column], pa.Schema | None]
"""Columns, and their schema if they came from a table."""


def _with_masks(available: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Adds the masks that may mark the padding of `columns`. `Corpus` keeps only those that do."""
    masks = {"decoder_attention_mask", *(f"{name}_attention_mask" for name in columns)}
    masks |= {name.removesuffix("input_ids") + "attention_mask" for name in columns if is_sequence(name)}
    if "input_ids" not in available:  # A declared sequence's mask may have no prefix.
        masks.add("attention_mask")
    return [*columns, *(name for name in available if name in masks and name not in columns)]


def _chosen(available: Sequence[str], columns: Sequence[str] | None) -> Sequence[str]:
    for name in available if columns is None else columns:
        if not isinstance(name, str):
            raise TypeError(f"snugbatch: a column's name must be a string, not {name!r}")
        if name not in available:
            raise ValueError(f"snugbatch: columns names {name!r}, but the data has {', '.join(available)}")
    return available if columns is None else _with_masks(available, columns)


def _require_like_frames(name: str, rows: Sequence[Any], first: Values) -> None:
    for number, row in enumerate(rows):
        is_bare = row.shape == (0,) and first.ndim > 0
        if (row.ndim, row.shape[1:]) != (first.ndim, first.shape[1:]) and not is_bare:
            shapes = f"{tuple(first.shape)}, but row {number} has {tuple(row.shape)}"
            remedy = f"only the first dimension may differ, so {TIME_FIRST}"
            refuse_column(name, f"starts with the shape {shapes}; {remedy}")


def _join_tensors(name: str, rows: Sequence[Any]) -> Column:
    for number, row in enumerate(rows):
        if not isinstance(row, torch.Tensor):
            refuse_column(name, f"starts with a tensor, but row {number} is {type(row).__name__}")
    # An empty tensor is float by default, and 1-D, so empty rows decide neither type nor shape.
    filled = [row for row in rows if row.numel() > 0] or [rows[0]]
    _require_like_frames(name, rows, filled[0])
    if len({row.is_floating_point() for row in filled}) > 1:
        refuse_column(name, "mixes tensors of integers and of floats")
    if filled[0].ndim != 1 and len({row.shape for row in rows}) == 1:
        return Column(name, torch.stack(list(rows)))
    values = torch.cat(filled) if filled[0].numel() > 0 else filled[0].long()
    return Column(name, values, offsets_of(np.array([len(row) for row in rows])))


def _join_arrays(name: str, rows: Sequence[Any], role: str | None) -> Column | None:
    """Joins NumPy arrays of frames in their own dtype. None leaves the rows to Arrow."""
    if not all(type(row) is np.ndarray and row.ndim > 0 and row.dtype.kind in "biuf" for row in rows):
        return None
    filled = [row for row in rows if len(row) > 0]
    if len({row.shape[1:] for row in filled}) > 1:
        _require_like_frames(name, rows, filled[0])
    if len({row.dtype for row in filled}) != 1:
        return None
    lengths, first = np.array([len(row) for row in rows]), filled[0]
    if first.ndim == 1 and role != "sequence":  # Arrow makes float32 of other doubles, as collators do.
        return None
    if first.ndim == 1 or lengths.min() < lengths.max():
        return Column(name, np.concatenate(filled), offsets_of(lengths))
    keeps_dtype = role in ("sequence", "per_token") or first.dtype == np.float32
    return Column(name, np.stack(filled)) if keeps_dtype else None


def _to_arrow(name: str, rows: Sequence[Any]) -> pa.Array | pa.ChunkedArray:
    # Arrow takes arrays only if they are plain, native, 1-D and of one dtype. Masked values become None.
    kinds = {(type(row), row.dtype, row.ndim) for row in rows if isinstance(row, np.ndarray)}
    if len(kinds) > 1 or any(
        kind is not np.ndarray or ndim != 1 or not dtype.isnative for kind, dtype, ndim in kinds
    ):
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
    try:
        return pa.array(rows)
    except (pa.ArrowException, OverflowError) as error:
        refuse_column(name, f"does not hold numbers of one kind, or lists of them ({error}); {LEAVE_OUT}")


def _is_a(data: object, package: str, kind: str) -> bool:
    """By name, since the package may be missing, and a user's own module is often called `datasets`."""
    return any(
        each.__name__ == kind and each.__module__.partition(".")[0] == package for each in type(data).__mro__
    )


def _any_column(name: str, data: Any, named: bool, role: str | None) -> Column | None:  # noqa: ANN401
    if joined := _core.join_lists(data):
        return Column(name, np.frombuffer(joined[0], np.int64), np.frombuffer(joined[1], np.int64))
    if isinstance(data, torch.Tensor) and data.is_nested:
        if (
            data.layout == torch.jagged
            and isinstance(data.shape[1], torch.SymInt)
            and data.is_contiguous()
            and data.values().numel()
        ):
            offsets = data.offsets().cpu().numpy().astype(np.int64)
            return Column(name, data.values()[offsets[0] : offsets[-1]], offsets - offsets[0])
        data = data.unbind()
    if np.ma.is_masked(data):
        data = data.tolist()
    if _is_a(data, "pandas", "Series"):
        data = data.astype(object).where(data.notna(), None).tolist()
    if isinstance(data, torch.Tensor) or (isinstance(data, np.ndarray) and data.dtype.kind in "biufc"):
        return Column(name, data)
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        refuse_column(name, f"is a {type(data).__name__}, but needs an entry for each example")
    if not isinstance(data, pa.Array | pa.ChunkedArray):
        rows = data if isinstance(data, list | tuple) else list(data)
        if rows and isinstance(rows[0], torch.Tensor):
            return _join_tensors(name, rows)
        if frames := _join_arrays(name, rows, role):
            return frames
        data = _to_arrow(name, rows)
        if not rows and name.endswith("input_ids"):
            data = pa.array([], pa.list_(pa.int64()))
    if not is_wanted(name, data.type, named):
        return None
    return column_of(name, pa.chunked_array([data]) if isinstance(data, pa.Array) else data)


def _from_mapping(
    data: Mapping[str, Any], columns: Sequence[str] | None, roles: Mapping[str, str]
) -> Gathered:
    names = _chosen(list(data), columns)
    if not any(map(is_sequence, names)):
        roles = dict.fromkeys(filter(is_audio, names), "sequence") | dict(roles)
    found = (_any_column(name, data[name], columns is not None, roles.get(name)) for name in names)
    return [column for column in found if column is not None], None


def _from_records(
    records: Sequence[Any], columns: Sequence[str] | None, roles: Mapping[str, str]
) -> Gathered:
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise TypeError(f"snugbatch: row 0 is a dict, but row {number} is {type(record).__name__}")
    names = _chosen(list(dict.fromkeys(name for record in records for name in record)), columns)
    return _from_mapping({name: [record.get(name) for record in records] for name in names}, columns, roles)


def _from_table(table: pa.Table, columns: Sequence[str] | None, rows: pa.ChunkedArray | None) -> Gathered:
    found = []
    for name in _chosen(table.column_names, columns):
        if table.column_names.count(name) > 1:
            raise ValueError(f"snugbatch: two columns are named {name!r}")
        if is_wanted(name, table.schema.field(name).type, columns is not None):
            found.append(column_of(name, table.column(name), rows))
    return found, table.select([column.name for column in found]).schema


def _from_dataset(dataset: Any, columns: Sequence[str] | None) -> Gathered:  # noqa: ANN401
    if dataset.format["type"] == "custom":
        raise ValueError(
            "snugbatch: this dataset has a transform, which a corpus would not apply; use map() instead"
        )
    table = dataset.data.table
    # After a filter or a shuffle, the public methods fetch the rows one at a time, which is slow.
    rows = None if dataset._indices is None else dataset._indices.column(0)
    return _from_table(table, columns, rows)


def _gather(data: Any, columns: Sequence[str] | None, roles: Mapping[str, str]) -> Gathered:  # noqa: ANN401
    if type(data) is list and data and type(data[0]) is list:  # The commonest, before the slower tests.
        return _from_mapping({"input_ids": data}, columns, roles)
    if _is_a(data, "datasets", "Dataset"):
        return _from_dataset(data, columns)
    if _is_a(data, "datasets", "DatasetDict"):
        raise TypeError(f"snugbatch: choose one split of this DatasetDict: {', '.join(map(str, data))}")
    if isinstance(data, Mapping):
        return _from_mapping(data, columns, roles)
    is_array = isinstance(data, np.ndarray | torch.Tensor | pa.Array | pa.ChunkedArray)
    if is_array or _is_a(data, "pandas", "Series"):
        return _from_mapping({"input_ids": data}, columns, roles)
    if _is_a(data, "pandas", "DataFrame"):  # Column by column, so that those left out need not suit Arrow.
        return _from_mapping(dict(data.items()), columns, roles)
    if hasattr(data, "__arrow_c_stream__"):
        return _from_table(pa.table(data), columns, None)
    if isinstance(data, str | bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise TypeError(
            "snugbatch: a corpus is made from a dict of columns, a list of rows, a table or a dataset with a "
            f"length, not from a {type(data).__name__}; snugbatch.load reads files"
        )
    rows = [data[number] for number in range(len(data))]
    if rows and isinstance(rows[0], Mapping):
        return _from_records(rows, columns, roles)
    if rows and isinstance(rows[0], tuple) and any(isinstance(item, Iterable) for item in rows[0]):
        raise TypeError("snugbatch: the rows are tuples, whose columns have no names; make each row a dict")
    return _from_mapping({"input_ids": rows}, columns, roles)


def gather(
    data: Any,  # noqa: ANN401
    columns: Sequence[str] | None,
    roles: Mapping[str, str],
) -> tuple[list[Column], list[str], list[str] | None]:
    """The columns with any masks that were not asked for, the names of the others, and the labels' names."""
    shown = columns
    if columns is None and _is_a(data, "datasets", "Dataset") and not data.format["output_all_columns"]:
        shown = data.format["columns"]
        hidden = set(data.column_names) - set(_with_masks(data.column_names, shown))
        data = data.remove_columns(list(hidden)) if hidden else data
    found, schema = _gather(data, columns, roles)
    if not found:
        raise ValueError(
            "snugbatch: the data has no column of numbers; tokenize it first, as `snugbatch prepare` does"
        )
    wanted = columns or [each.name for each in found if shown is None or each.name in shown]
    return (
        decide_shapes(found, roles),
        list(wanted),
        None if schema is None else label_names_of(schema, roles),
    )
