"""Finds values that would silently turn a column of integers into floats, such as NaN for a missing label."""

import math
from collections.abc import Callable, Iterator
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from .._arrow import LEAVE_OUT
from .._columns import LABEL_COLUMNS, is_sequence
from .common import quoted, refuse


def _leaf_type(kind: pa.DataType) -> pa.DataType:
    return _leaf_type(kind.value_type) if hasattr(kind, "value_type") else kind


def leaves(value: object) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value


def _refuse_value(where: str, name: str, value: object, reason: str) -> NoReturn:
    problem = f"column {name!r} has {quoted(value)}, {reason}; mend or delete this example"
    refuse(where, problem if is_sequence(name) else f"{problem}, or see that {LEAVE_OUT}")


class FloatCheck:
    """For a column of JSON. NaN and infinity may stand among floats, unless they are a label."""

    def __init__(self, name: str, where: Callable[[int], str]) -> None:
        self._name, self._where = name, where
        self._not_finite: tuple[int, float] | None = None
        self._has_integer = self._has_finite_float = False

    def add(self, numbers: list[int], values: list[object], kind: pa.DataType) -> None:
        """Takes the values on these lines, and the type that Arrow gave them."""
        self._has_integer |= pa.types.is_integer(_leaf_type(kind))
        if pa.types.is_floating(_leaf_type(kind)):
            for number, value in zip(numbers, values, strict=True):
                self._add_value(number, value)

    def _add_value(self, number: int, value: object) -> None:
        for leaf in leaves(value):
            if isinstance(leaf, bool):
                _refuse_value(self._where(number), self._name, leaf, "among numbers")
            if not isinstance(leaf, float):
                self._has_integer = True
                continue
            if is_sequence(self._name):
                _refuse_value(self._where(number), self._name, leaf, "but token ids are integers")
            if math.isfinite(leaf):
                self._has_finite_float = True
            elif self._name in LABEL_COLUMNS and leaf is value:
                _refuse_value(self._where(number), self._name, leaf, "but every example needs a label")
            elif self._not_finite is None:
                self._not_finite = number, leaf

    def finish(self) -> None:
        if self._not_finite and self._has_integer and not self._has_finite_float:
            number, value = self._not_finite
            _refuse_value(self._where(number), self._name, value, "among integers")


def check_typed_floats(table: pa.Table, where: Callable[[int], str]) -> None:
    """The same for a file with a schema, in which one NaN has already made every integer a float."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_ids = is_sequence(name) and pa.types.is_nested(column.type)
        if not pa.types.is_floating(_leaf_type(column.type) if is_ids else column.type):
            continue
        values = (pc.list_flatten(column, recursive=True) if is_ids else column).cast(pa.float64())
        finite, whole = pc.is_finite(values), pc.equal(values, pc.floor(values))
        first = pc.index(pc.and_(finite, whole) if is_ids else finite, False).as_py()
        if first < 0:
            continue
        value = values[first].as_py()
        if is_ids:
            ends = pc.cumulative_sum(pc.list_value_length(column).cast(pa.int64()).fill_null(0))
            row = pc.index(pc.greater(ends, first), True).as_py()
            _refuse_value(where(row), name, value, "but token ids are integers")
        if name in LABEL_COLUMNS:
            _refuse_value(where(first), name, value, "but every example needs a label")
        if pc.all(whole.filter(finite)).as_py():
            _refuse_value(where(first), name, value, "among whole numbers")
