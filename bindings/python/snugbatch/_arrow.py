"""Columns from Arrow data, with no Python loop over rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ._columns import LABEL_COLUMNS, TIME_FIRST, Column, is_sequence, offsets_of, refuse_column

LEAVE_OUT = "columns=[...] leaves a column out, as --columns does on the command line"

_ListType = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType


def holds_numbers(kind: pa.DataType) -> bool:
    """Also true for a column that has no value at all, whose type is null."""
    if isinstance(kind, pa.BaseExtensionType):
        return holds_numbers(kind.storage_type)
    if isinstance(kind, _ListType | pa.DictionaryType | pa.RunEndEncodedType):
        return holds_numbers(kind.value_type)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return kind in (pa.bool_(), pa.null()) or any(test(kind) for test in tests)


def decoded(data: pa.ChunkedArray) -> pa.ChunkedArray:
    if isinstance(data.type, pa.BaseExtensionType):
        data = pa.chunked_array([chunk.storage for chunk in data.chunks], data.type.storage_type)
    if pa.types.is_run_end_encoded(data.type):
        data = pc.run_end_decode(data)
    return data.cast(data.type.value_type) if pa.types.is_dictionary(data.type) else data


def _row_holding(index: int, levels: list[NDArray[np.int64]]) -> int:
    for offsets in reversed(levels):
        index = int(np.searchsorted(offsets, index, side="right")) - 1
    return index


def _numbers(name: str, data: pa.ChunkedArray, has_rows: bool = True) -> NDArray[Any]:
    # Empty lists and arrays have an arbitrary type, but a table without rows has been given its types.
    if len(data) == 0 and (has_rows or is_sequence(name) or not pa.types.is_floating(data.type)):
        return np.zeros(0, np.int64)
    values: NDArray[Any] = (data.cast(pa.float64()) if pa.types.is_decimal(data.type) else data).to_numpy()
    if values.dtype != np.float64:
        return values
    if (beyond := values[np.isfinite(values) & (np.abs(values) > np.finfo(np.float32).max)]).size > 0:
        refuse_column(name, f"holds {beyond[0]}, beyond float32; a NumPy array keeps float64")
    return values.astype(np.float32)  # As transformers' collators do, for a float32 model's loss.


def _frame_shape(name: str, levels: list[NDArray[np.int64]]) -> list[int]:
    """Only the outermost lists may differ in length."""
    shape = []
    for depth, offsets in enumerate(levels[1:], start=1):
        sizes = np.diff(offsets)
        shape.append(int(sizes[0]) if len(sizes) > 0 else 1)
        if len(odd := np.flatnonzero(sizes != shape[-1])) > 0:
            first, row = (_row_holding(int(index), levels[:depth]) for index in (0, odd[0]))
            refuse_column(
                name,
                f"has lists within lists, of {shape[-1]} values in row {first} but {sizes[odd[0]]} in row "
                f"{row}, counting from 0; only the outermost may differ in length, so {TIME_FIRST}; "
                + LEAVE_OUT,
            )
    return shape


def _tensor_shape(name: str, kind: pa.DataType) -> list[int] | None:
    """Arrow stores each tensor as one flat list."""
    if isinstance(kind, _ListType):
        return _tensor_shape(name, kind.value_type)
    if not isinstance(kind, pa.FixedShapeTensorType):
        return None
    if kind.permutation not in (None, sorted(kind.permutation or [])):
        refuse_column(name, f"holds permuted tensors; store them in row-major order, or {LEAVE_OUT}")
    return list(kind.shape)


def column_of(name: str, data: pa.ChunkedArray, rows: pa.ChunkedArray | None = None) -> Column:
    """`rows` chooses and orders the rows."""
    tensor_shape = _tensor_shape(name, data.type)
    data = decoded(data)
    if rows is not None:  # Taking joins the chunks, which could overflow a list's 32-bit offsets.
        data = data.cast(pa.large_list(data.type.value_type)) if pa.types.is_list(data.type) else data
        data = data.take(rows)
    has_rows = len(data) > 0
    levels: list[NDArray[np.int64]] = []
    while True:
        if data.null_count > 0:
            row = _row_holding(pc.index(data.is_null(), True).as_py(), levels)
            refuse_column(name, f"has a null in row {row}, counting from 0")
        if not isinstance(data.type, _ListType):
            break
        levels.append(offsets_of(pc.list_value_length(data).to_numpy()))
        data = decoded(pc.list_flatten(data))

    if tensor_shape is not None and len(levels) == 1:
        return Column(name, _numbers(name, data).reshape(-1, *tensor_shape))
    if len(levels) <= 1:
        return Column(name, _numbers(name, data, has_rows), levels[0] if levels else None)
    shape = _frame_shape(name, levels)
    shape[-1:] = tensor_shape or shape[-1:]
    frames = _numbers(name, data).reshape(levels[0][-1], *shape)
    lengths = np.unique(np.diff(levels[0]))
    if len(lengths) == 1 and not is_sequence(name):
        return Column(name, frames.reshape(len(levels[0]) - 1, lengths[0], *frames.shape[1:]))
    return Column(name, frames, levels[0])


def is_wanted(name: str, kind: pa.DataType, named: bool) -> bool:
    """Text is skipped. It is refused if the user `named` the column, or if it should hold ids or labels."""
    numeric = holds_numbers(kind)
    if not numeric and (named or is_sequence(name) or name in LABEL_COLUMNS):
        remedy = "`snugbatch prepare` turns text and string labels into numbers"
        refuse_column(name, f"holds {kind}, not numbers; {remedy}, and {LEAVE_OUT}")
    return numeric and not name.startswith("__index_level_")  # pandas stores its index under this name.


def class_names_of(schema: pa.Schema, column: str) -> list[str] | None:
    """The names of a `datasets.ClassLabel`, which `datasets` stores in the schema."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {})
    feature = info.get("features", {}).get(column)
    names = feature.get("feature", feature).get("names") if isinstance(feature, dict) else None
    return list(names) if names else None


def label_names_of(schema: pa.Schema, roles: Mapping[str, str]) -> list[str] | None:
    """Those of the first column that is declared as labels and has names, or else those of `label`."""
    declared = [name for name, role in roles.items() if role == "labels"]
    found = (class_names_of(schema, name) for name in (*declared, *LABEL_COLUMNS) if name in schema.names)
    return next(filter(None, found), None)
