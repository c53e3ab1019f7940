"""Columns as rows, for a collator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _core
from .._corpus import Corpus


class _StoredColumn:
    def __init__(self, values: torch.Tensor, offsets: bytes | None) -> None:
        self._values = values
        self._offsets = None if offsets is None else np.frombuffer(offsets, np.int64)

    def __getitem__(self, row: int) -> Any:  # noqa: ANN401
        if self._offsets is None:
            return self._values[row].tolist()
        return self._values[self._offsets[row] : self._offsets[row + 1]].tolist()


class Rows:
    def __init__(self, columns: Mapping[str, Any], size: int) -> None:
        self._columns, self._size = columns, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: int) -> dict[str, Any]:
        if row >= self._size:
            raise IndexError(row)
        return {name: column[row] for name, column in self._columns.items()}


def rows_of(data: Corpus | Mapping[str, Any]) -> Rows:
    """A corpus is copied to the host, and its rows hold Python lists, as those of a `datasets.Dataset` do."""
    if not isinstance(data, Corpus):
        sizes = {name: len(column) for name, column in data.items()}
        if len(set(sizes.values())) != 1:
            raise ValueError(f"snugbatch: the columns must have one length, but have {sizes}")
        return Rows(data, max(sizes.values()))
    columns = {}
    for name, dtype, trailing_shape, stored, offsets in data.to("cpu")._data.export_columns():
        values = torch.tensor(np.frombuffer(stored, np.uint8)).view(getattr(torch, _core.DTYPES[dtype]))
        columns[name] = _StoredColumn(values.view(-1, *trailing_shape), offsets)
    return Rows(columns, len(data))
