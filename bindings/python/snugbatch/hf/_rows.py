"""Columns as rows, for a collator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _core
from .._corpus import Corpus


class _StoredColumn:
    def __init__(self, dtype: int, trailing_shape: list[int], stored: bytes, offsets: bytes | None) -> None:
        values = torch.tensor(np.frombuffer(stored, np.uint8)).view(getattr(torch, _core.DTYPES[dtype]))
        self._values = values.view(-1, *trailing_shape)
        self._offsets = None if offsets is None else np.frombuffer(offsets, np.int64)

    def __getitem__(self, row: int) -> Any:  # noqa: ANN401
        if self._offsets is None:
            return self._values[row].tolist()
        return self._values[self._offsets[row] : self._offsets[row + 1]].tolist()


class Rows:
    """A corpus is copied to the host, and its rows hold Python lists, as those of a `datasets.Dataset` do."""

    def __init__(self, data: Corpus | Mapping[str, Any]) -> None:
        if isinstance(data, Corpus):
            stored = data.to("cpu")._data.export_columns()
            self._size = len(data)
            self._columns: Mapping[str, Any] = {each[0]: _StoredColumn(*each[1:]) for each in stored}
        else:
            sizes = {name: len(column) for name, column in data.items()}
            if len(set(sizes.values())) != 1:
                raise ValueError(f"snugbatch: the columns must have one length, but have {sizes}")
            self._size, self._columns = max(sizes.values()), data

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {name: column[row] for name, column in self._columns.items()}
