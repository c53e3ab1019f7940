"""Finds values that would silently turn a column of integers into floats, such as NaN for a missing label."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from .._arrow import LEAVE_OUT
from .._columns import holds_ids, holds_labels, is_sequence
from .common import Part, Roles, at_row, quoted, refuse

_NOT_AN_ID = "but token ids are integers"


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
    refuse(where, problem if reason == _NOT_AN_ID else f"{problem}, or see that {LEAVE_OUT}")


class FloatCheck:
    """For a column of JSON. NaN and infinity may stand among floats, but not among the ids of classes."""

    def __init__(self, name: str, roles: Roles, where: Callable[[int], str]) -> None:
        self._name, self._where = name, where
        self._is_ids = is_sequence(name) and holds_ids(name, roles)  # Another sequence may hold frames.
        self._is_labels = holds_labels(name, roles)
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
            if self._is_ids:
                _refuse_value(self._where(number), self._name, leaf, _NOT_AN_ID)
            if not math.isfinite(leaf):
                self._not_finite = self._not_finite or (number, leaf)
            elif self._is_labels and leaf is value and leaf.is_integer():  # Pandas writes class 1 as 1.0.
                self._has_integer = True
            else:
                self._has_finite_float = True

    def finish(self) -> None:
        if self._not_finite and self._has_integer and not self._has_finite_float:
            number, value = self._not_finite
            _refuse_value(self._where(number), self._name, value, "among whole numbers")


def _check_typed_labels(name: str, parts: Sequence[Part]) -> None:
    """One fraction in any shard makes the labels a target of regression, which may have missing values."""
    kinds = (part.table[name].type for part in parts)
    if not all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds):
        return
    shards = [part.table[name].cast(pa.float64(), safe=False) for part in parts]
    joined = pa.chunked_array([chunk for shard in shards for chunk in shard.chunks], pa.float64())
    if not pc.all(pc.equal(joined, pc.floor(joined)).filter(pc.is_finite(joined))).as_py():
        return
    for part, values in zip(parts, shards, strict=True):
        if (row := pc.index(pc.is_finite(values), False).as_py()) >= 0:
            _refuse_value(at_row(part.path, row), name, values[row].as_py(), "among whole numbers")


def check_typed_floats(parts: Sequence[Part], roles: Roles) -> None:
    """For shards with a schema, in which one NaN has already made every label a float."""
    for name in dict.fromkeys(name for part in parts for name in part.table.column_names):
        if holds_labels(name, roles):
            _check_typed_labels(name, [part for part in parts if name in part.table.column_names])
