"""Tokenized data in JSON: gathers the values of each key into an Arrow column."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from .._arrow import LEAVE_OUT
from .._columns import is_mask
from .common import Part, Roles, listed, quoted, refuse
from .floats import FloatCheck, leaves
from .json_records import JsonFile, Record
from .lines import in_chunks

_CHUNK_CHARACTERS = 1 << 20
_MOST_KEYS = 1024


class _Column:
    """Gathers one key's values. If the first value is text, no value is kept."""

    def __init__(
        self, where: Callable[[int], str], name: str, roles: Roles, absent_from: int | None, optional: bool
    ) -> None:
        self._where, self._name, self._optional = where, name, optional
        self._first_null = absent_from
        self._is_text: bool | None = None
        self._type = pa.null()
        self._chunks: list[pa.Array] = []
        self._floats = FloatCheck(name, roles, where)

    def add(self, chunk: dict[int, Record]) -> None:
        if self._is_text:
            return
        numbers, values = list(chunk), [record.get(self._name) for record in chunk.values()]
        if self._is_text is None and (leaf := next(leaves(values), None)) is not None:
            self._is_text = isinstance(leaf, str | dict)
        if self._is_text:
            return
        if self._first_null is None and None in values:
            self._first_null = numbers[values.index(None)]
        if self._is_text is False:
            self._refuse_null()
        converted = self._convert(values)
        if converted is None:
            bad = bisect_left(range(len(values)), True, key=lambda i: self._convert(values[: i + 1]) is None)
            problem = f"has {quoted(values[bad])}, where it needs 64-bit numbers in the form of earlier lines"
            refuse(self._where(numbers[bad]), f"column {self._name!r} {problem}; {LEAVE_OUT}")
        self._chunks.append(converted[0])
        self._type = converted[1]
        self._floats.add(numbers, values, converted[0].type)

    def _refuse_null(self) -> None:
        if self._first_null is not None and not self._optional:
            problem = f"column {self._name!r} is null or missing; {LEAVE_OUT}"
            refuse(self._where(self._first_null), problem)

    def _convert(self, values: list[object]) -> tuple[pa.Array, pa.DataType] | None:
        """The values, and a type that holds both these and the earlier values."""
        try:
            array = pa.array(values)
            schemas = [pa.schema({"": kind}) for kind in (self._type, array.type)]
            return array, pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowException, OverflowError, UnicodeError):
            return None

    def finish(self, rows: int) -> pa.Array | pa.ChunkedArray:
        if self._is_text:
            return pa.nulls(rows, pa.string())
        self._refuse_null()
        self._floats.finish()
        absent = pa.nulls(rows - sum(map(len, self._chunks)), self._type)
        chunks = [each.cast(self._type, safe=False) for each in self._chunks]
        return pa.chunked_array([absent, *chunks], self._type)


def read_json_columns(path: Path, columns: Sequence[str] | None, encoding: str | None, roles: Roles) -> Part:
    """Columns of text come out as null strings."""
    file = JsonFile(path, encoding)
    found: dict[str, _Column] = {}
    keys: dict[str, None] = {}
    masks: list[str] = []
    first_line, rows, lines = None, 0, 0
    for parsed in in_chunks(file.entries(), lambda line: line[1], _CHUNK_CHARACTERS):
        lines += len(parsed)
        chunk = {number: record for number, _, record in parsed if record is not None}
        if not chunk:
            continue
        for number, record in chunk.items():
            keys |= dict.fromkeys(record)
            if columns is None and len(keys) > _MOST_KEYS:
                problem = f"the file has more than the limit of {_MOST_KEYS:,} distinct keys by this line"
                refuse(file.where(number), f"{problem}; name those to keep in columns=[...], or --columns")
        masks = [] if columns is None else [name for name in keys if is_mask(name) and name not in columns]
        for name in keys if columns is None else [*columns, *masks]:
            if name in keys and name not in found:
                if name != name.encode(errors="replace").decode():
                    refuse(path, f"the key {name!a} has half a surrogate pair; {LEAVE_OUT}")
                found[name] = _Column(file.where, name, roles, absent_from=first_line, optional=name in masks)
        for column in found.values():
            column.add(chunk)
        first_line = next(iter(chunk)) if first_line is None else first_line
        rows += len(chunk)
    if rows == 0:
        refuse(path, "there is no example in it")
    for name in columns or ():
        if name not in keys:
            refuse(path, f"there is no column {name!r}, only {listed(list(keys))}")
    table = pa.table({name: column.finish(rows) for name, column in found.items()})
    return Part(path, table, list(keys), lines - rows, masks)
