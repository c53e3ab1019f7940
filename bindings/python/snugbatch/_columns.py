"""The common form that columns from any source have before they become a corpus."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from ._place import HOST, Place, dtype_number, place_for

Values = NDArray[Any] | torch.Tensor
Integers = Iterable[int] | Values
Role = Literal["sequence", "labels", "loss_mask", "prompt_length", "position", "per_token", "per_example"]

MOST_ENTRIES = 2**31 - 1
LABEL_COLUMNS = ("label", "labels")
TIME_FIRST = "put time first, and squeeze a waveform of shape [1, T] to [T]"
_SECTOR_BYTES = 32  # The collator loads whole ones.


class Array(NamedTuple):
    """Contiguous memory, as the core takes it."""

    address: int
    dtype: int
    shape: tuple[int, ...]
    owner: NDArray[Any] | torch.UntypedStorage


@dataclass(frozen=True)
class Column:
    name: str
    values: Values
    offsets: NDArray[np.int64] | None = None
    """Set if the column came as a list of rows. `decide_shapes` may still make it a per-example column."""
    width: int = 0
    """If its rows came as a matrix."""


def refuse_column(name: str, problem: str) -> NoReturn:
    raise ValueError(f"snugbatch: column {name!r} {problem}")


def is_sequence(name: str) -> bool:
    return name.endswith("input_ids")


def holds_ids(name: str, roles: Mapping[str, str]) -> bool:
    """For a column that is not yet in a corpus, which would know."""
    return roles[name] == "sequence" if name in roles else is_sequence(name)


def holds_labels(name: str, roles: Mapping[str, str]) -> bool:
    return name in LABEL_COLUMNS or roles.get(name) == "labels"


def is_audio(name: str) -> bool:
    """Whether the column is a sequence of frames or samples, unless it is per token or per example."""
    return name in ("input_features", "input_values")


def is_mask(name: str) -> bool:
    """Whether the column may say where the padding of another is."""
    return name.endswith("attention_mask")


def names_in(names: Iterable[str], what: str) -> list[str]:
    listed = list(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f"snugbatch: {what} takes a list of column names; a loader's `indices` chooses examples"
        )
    return listed


def roles_in(roles: Mapping[str, str], what: str) -> dict[str, str]:
    if not isinstance(roles, Mapping) or not all(isinstance(each, str) for each in (*roles, *roles.values())):
        raise TypeError(f'snugbatch: {what} takes a dict from columns to roles, such as {{"tags": "labels"}}')
    return dict(roles)


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(dtype=np.int64, out=offsets[1:])
    return offsets


def home_of(columns: list[Column]) -> Place:
    """The GPU that any column is on, or else the host."""
    tensors = (each for each in columns if isinstance(each.values, torch.Tensor) and not each.values.is_cpu)
    names = {str(each.values.device): each.name for each in tensors}
    if len(names) > 1:
        places = " and ".join(f"{name!r} is on {device}" for device, name in names.items())
        raise ValueError(f"snugbatch: a corpus lies on one device, but {places}")
    return place_for(next(iter(names))) if names else HOST


def readable(tensor: torch.Tensor, place: Place, what: str, wait: bool = True) -> torch.Tensor:
    """`tensor`, or a copy if the kernels at `place` could not read it."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise ValueError(f"snugbatch: {what} must be a dense tensor")
    tensor = tensor.detach().resolve_neg().contiguous()
    if tensor.is_cpu and place.cuda and not wait:  # Torch keeps pinned memory, so only for small data.
        return tensor.pin_memory().to(place.device, non_blocking=True)
    tensor = tensor.to(place.device)
    return tensor.clone() if place.cuda and tensor.data_ptr() % _SECTOR_BYTES else tensor


def array_at(values: Values, place: Place, what: str) -> Array:
    if isinstance(values, np.ndarray):
        if not (values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative):
            values = values.astype(values.dtype.newbyteorder("="), "C")
        number = dtype_number(values.dtype, what)
        if not place.cuda:  # Not through Torch, which warns of the read-only memory that Arrow has.
            return Array(values.ctypes.data, number, values.shape, values)
        values = torch.tensor(values, device="cpu")
    else:
        number = dtype_number(values.dtype, what)
    values = readable(values, place, what)
    return Array(values.data_ptr(), number, tuple(values.shape), values.untyped_storage())


def integer_vector(integers: Integers, what: str, most: int = MOST_ENTRIES) -> NDArray[np.int64]:
    """Copies the integers to the host. A range, or a view, may stand for more than `most` at no cost."""
    can_be_sliced = isinstance(integers, range) or getattr(integers, "ndim", 0) == 1
    if can_be_sliced and len(integers[: most + 1]) > most:  # type: ignore[index]
        raise ValueError(f"snugbatch: {what} has more than {most} entries, which is the limit")
    if isinstance(integers, torch.Tensor):
        integers = integers.numpy(force=True)
    if isinstance(integers, range):
        integers = np.arange(integers.start, integers.stop, integers.step)
    vector = np.asarray(list(integers) if isinstance(integers, Iterator | Set) else integers)
    if vector.ndim != 1 or (vector.size > 0 and vector.dtype.kind not in "iu"):
        raise TypeError(
            f"snugbatch: {what} must be integers in one dimension, not {vector.dtype} of shape {vector.shape}"
        )
    if vector.dtype == np.uint64 and vector.size > 0 and vector.max() >= 2**63:
        raise ValueError(f"snugbatch: {what} holds {vector.max()}, beyond int64")
    return vector.astype(np.int64)


def _as_rows(column: Column) -> Column:
    rows, width = column.values.shape
    return Column(column.name, column.values.reshape(-1), np.arange(rows + 1, dtype=np.int64) * width, width)


def _is_matrix(column: Column) -> bool:
    return column.offsets is None and column.values.ndim == 2


def _may_be_targets(column: Column) -> bool:
    return column.name == "labels" and "float" not in str(column.values.dtype)


def names_per_token(name: str) -> bool:
    return name.endswith(("token_type_ids", "position_ids", "attention_mask", "special_tokens_mask"))


def _is_per_token(column: Column) -> bool:
    """Whether the column is per token whatever its lengths. The core then refuses wrong lengths."""
    if names_per_token(column.name):
        return True
    return _may_be_targets(column) and _is_matrix(column) and bool((column.values == -100).any())


def _decide_shape(column: Column, sequences: list[Column]) -> Column:
    rows = _as_rows(column) if _is_matrix(column) and column.values.shape[1] > 0 else column
    if rows.offsets is None:
        return column
    aligned = any(
        each.offsets is not None and np.array_equal(each.offsets, rows.offsets) for each in sequences
    )
    if column.values.ndim > 1 and column.offsets is not None:
        return column  # Its rows differ in length, or it would have come as one array.
    if (aligned and column.name != "label") or _is_per_token(column):  # The second may read a GPU.
        return rows
    if column.offsets is None or _may_be_targets(column):
        return column
    lengths = np.diff(column.offsets)
    if lengths.size == 0 or lengths[0] == 0 or (lengths != lengths[0]).any():
        return column
    return Column(column.name, column.values.reshape(len(lengths), -1))


def decide_shapes(columns: list[Column], roles: Mapping[str, str]) -> list[Column]:
    """Decides whether rows of one length hold a value for each token, or a vector for each example.

    The rows are per token if a sequence has the same lengths, unless the column is named `label`. Lists of
    integer `labels` always stay ragged, since they may be the targets of Seq2Seq. The core then changes a
    shape that does not suit the column's role.
    """

    def may_hold_ids(column: Column) -> bool:
        is_other = is_audio(column.name) or is_mask(column.name) or column.name in LABEL_COLUMNS
        return holds_ids(column.name, roles) or (column.offsets is not None and not is_other)

    # If no column could be renamed to token ids, waveforms of one length are a sequence too.
    if not any(map(may_hold_ids, columns)):
        ragged = (each.name for each in columns if each.offsets is not None)
        roles = dict.fromkeys(filter(is_audio, ragged), "sequence") | dict(roles)
    ids = {each.name for each in columns if holds_ids(each.name, roles)}
    columns = [_as_rows(each) if each.name in ids and _is_matrix(each) else each for each in columns]
    targets = [each for each in columns if _may_be_targets(each)]
    sequences = [each for each in columns if each.name in ids]
    return [
        each
        if each.name in ids
        else _decide_shape(each, sequences + targets if each.name.startswith("decoder_") else sequences)
        for each in columns
    ]
