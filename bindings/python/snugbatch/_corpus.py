import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from . import _core
from ._columns import (
    LABEL_COLUMNS,
    Array,
    Column,
    Role,
    array_at,
    home_of,
    is_mask,
    names_in,
    roles_in,
)
from ._place import HOST, Device, Place, place_for
from ._sources import gather


class Corpus:
    """Named columns on one device. Immutable, and safe to share between loaders and threads.

        Corpus({"input_ids": [[101, 7, 102], [101, 102]], "label": [1, 0]}).to("cuda")

    Args:
        data: A dict of columns, each a list, NumPy array, tensor or Arrow array; a list of dicts, or of
            rows of ids; an Arrow table or a data frame; or a `datasets.Dataset`. It is copied. Columns of
            text are skipped. The corpus lives on the GPU if any column does.
        columns: Only these, in this order, and then any mask that says where their padding is.
        roles: What columns mean, such as `{"ner_tags": "labels"}`. docs/roles.md lists the roles.

    Raises:
        ValueError: Naming the column and the row, for a null or a malformed column.
    """

    _data: _core.Corpus

    def __init__(
        self, data: object, *, columns: Sequence[str] | None = None, roles: Mapping[str, str] | None = None
    ) -> None:
        declared = {} if roles is None else roles_in(roles, "roles")
        columns = None if columns is None else names_in(columns, "columns")
        found, wanted, label_names = gather(data, columns, declared)
        place = home_of(found)
        self._data = _core.ingest([_arrays(column, place) for column in found], declared, place)
        self._data = _select(self._data, wanted)
        self._name_labels(label_names)

    @classmethod
    def _of(cls, data: _core.Corpus) -> "Corpus":
        corpus = cls.__new__(cls)
        corpus._data = data
        return corpus

    def _name_labels(self, names: Sequence[str] | None) -> "Corpus":
        """Only for a corpus that nobody else has seen yet."""
        labelled = any(name in LABEL_COLUMNS or role == "labels" for name, role in self.roles.items())
        self._data.label_names = json.dumps(list(names)) if names and labelled else ""
        return self

    def __len__(self) -> int:
        return self._data.size

    def __repr__(self) -> str:
        return f"Corpus({len(self)} examples, columns={self.columns}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        columns = self.to("cpu")._data.export_columns()
        names = (self._data.roles(True), self._data.sources())
        return _unpickle, (columns, len(self), self.label_names, str(self.device), *names)

    def __deepcopy__(self, memo: dict[int, object]) -> "Corpus":
        return self

    @property
    def columns(self) -> list[str]:
        return self._data.names()

    @property
    def roles(self) -> dict[str, Role]:
        """The role of every column, whether it was declared or is usual for the column's name."""
        return self._data.roles(False)

    @property
    def sources(self) -> dict[str, int]:
        """Each source's number of examples, in order. Empty unless `concat` was given a dict."""
        return dict(self._data.sources())

    @property
    def device(self) -> torch.device:
        return self._data.place().device

    @property
    def nbytes(self) -> int:
        """What it occupies on its device."""
        return self._data.nbytes()

    @property
    def label_names(self) -> list[str] | None:
        """What each label stands for, if `snugbatch prepare` or a `datasets.ClassLabel` said so."""
        return list(json.loads(self._data.label_names)) if self._data.label_names else None

    def to(self, device: Device) -> "Corpus":
        """The same columns on `device`. This is the only upload, and it is waited for."""
        target = place_for(device)
        return self._of(self._data.to(target.cuda, target.index))

    def select(self, names: Sequence[str]) -> "Corpus":
        """Only these columns, in this order, and then any mask that says where their padding is.

        Nothing is copied. To choose examples, use a loader's `indices`.
        """
        return self._of(_select(self._data, names_in(names, "select")))

    def rename(self, names: Mapping[str, str]) -> "Corpus":
        """With columns renamed, from old name to new, and no copy."""
        return self._of(self._data.rename(dict(names)))

    def with_roles(self, roles: Mapping[str, str]) -> "Corpus":
        """With these roles declared, beside any earlier ones, and no copy."""
        return self._of(self._data.with_roles(roles_in(roles, "with_roles")))

    def lengths(self, column: str | None = None) -> torch.Tensor:
        """The length of each example in a ragged column, without a sequence's padding: int64.

        The default column is `input_ids`, or else the only sequence.
        """
        if column is None:
            sequences = [name for name, role in self.roles.items() if role == "sequence"]
            column = sequences[0] if len(sequences) == 1 and "input_ids" not in self.columns else "input_ids"
        return self._data.lengths(column)

    def value_range(self, column: str) -> tuple[int, int]:
        """The least and the greatest value of an integer column, such as to size an embedding."""
        return self._data.value_range(column)


def concat(corpora: Iterable[Corpus] | Mapping[str, Corpus]) -> Corpus:
    """The examples of each corpus in turn. They need the same columns, label names and device.

    On the host the values are shared, not copied, so this also joins mapped shards. The keys of a dict
    become the names of sources, which a loader's `weights` refer to.
    """
    named = isinstance(corpora, Mapping)
    parts: dict[Any, Corpus] = dict(corpora if isinstance(corpora, Mapping) else enumerate(corpora))
    for key, part in parts.items():
        if named and not isinstance(key, str):
            raise TypeError(f"snugbatch: a source's name must be a string, not {key!r}")
        if not isinstance(part, Corpus):
            raise TypeError(f"snugbatch: concat takes corpora, but item {key!r} is {type(part).__name__}")
    for (first, expected), (key, part) in pairwise(parts.items() if named else ()):
        if odd := set(part.columns) ^ set(expected.columns):
            remedy = "keep the common ones with select or --columns, or add the others"
            if any(map(is_mask, odd)):
                remedy += "; a mask that marks padding always stays, so give the other source a mask of ones"
            raise ValueError(
                f"snugbatch: sources need the same columns, but {first!r} has {', '.join(expected.columns)} "
                f"and {key!r} has {', '.join(part.columns)}; {remedy}"
            )
    joined = _core.concat([part._data for part in parts.values()])
    return Corpus._of(joined.with_sources([(name, len(part)) for name, part in parts.items() if named]))


def refuse_unjoined(data: object) -> None:
    if isinstance(data, Mapping) and any(isinstance(part, Corpus) for part in data.values()):
        raise TypeError("snugbatch: this is a dict of corpora; make them one with snugbatch.concat")


def _select(data: _core.Corpus, names: list[str]) -> _core.Corpus:
    selected = data.select(names)
    for warning in data.warn_of_lost_masks(selected):
        warnings.warn(warning, stacklevel=3)
    return selected


def _arrays(column: Column, place: Place) -> tuple[str, Array, Array | None]:
    what = f"column {column.name!r}"
    offsets = None if column.offsets is None else array_at(column.offsets, place, what)
    return column.name, array_at(column.values, place, what), offsets


def _unpickle(
    columns: list[tuple[str, int, list[int], bytes, bytes | None]],
    size: int,
    label_names: Sequence[str] | None,
    device: str,
    roles: dict[str, str] | None = None,
    sources: Sequence[tuple[str, int]] = (),
) -> Corpus:
    arrays = []
    for name, dtype, trailing_shape, values, offsets in columns:
        bounds = None if offsets is None else np.frombuffer(offsets, np.int64)
        shape = (size, *trailing_shape) if bounds is None else (int(bounds[-1]), *trailing_shape)
        # As bytes, since NumPy has no bfloat16.
        array = array_at(np.frombuffer(values, np.uint8), HOST, name)._replace(dtype=dtype, shape=shape)
        arrays.append((name, array, None if bounds is None else array_at(bounds, HOST, name)))
    data = _core.ingest(arrays, roles or {}, HOST).with_sources(list(sources))
    return Corpus._of(data)._name_labels(label_names).to(device)
