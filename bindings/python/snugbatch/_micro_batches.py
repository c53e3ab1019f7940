"""Batches for data that is new at every step."""

import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
import torch
import torch.distributed as dist

from . import _core
from ._batch import Batch
from ._columns import Array, Column, array_at, home_of, names_in, names_per_token, readable, roles_in
from ._corpus import Corpus
from ._epochs import Side, plain
from ._objectives import CausalLM, Objective
from ._place import HOST, Device, Place, dtype_number, place_for
from ._sources import gather
from ._way_back import restore


def _state_of(tensor: torch.Tensor) -> tuple[int, int]:
    """`share_memory_`, which a queue to another process calls, moves a tensor but keeps its version."""
    return tensor.untyped_storage().data_ptr(), 0 if tensor.is_inference() else tensor._version


class MicroBatches(Sequence[Batch]):
    """One optimizer step's batches on one rank, the costliest first. `micro_batches` returns this.

    Each is made when it is asked for, in fresh tensors and with no wait. They are made from the data's own
    tensors, so changing one of those in place is an error.
    """

    def __init__(
        self, batcher: _core.MicroBatcher, borrowed: Mapping[str, torch.Tensor], target: Place
    ) -> None:
        self._batcher, self._target = batcher, target
        self._borrowed = [(name, each, _state_of(each)) for name, each in borrowed.items()]

    def __len__(self) -> int:
        return self._batcher.size()

    def __repr__(self) -> str:
        return f"MicroBatches({len(self)} parts, device='{self._target.device}')"

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> list[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | list[Batch]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        for name, tensor, state in self._borrowed:
            if _state_of(tensor) != state:
                raise RuntimeError(
                    f"snugbatch: {name!r} has been changed in place or moved since micro_batches, whose "
                    "parts are made from it; give it a clone"
                )
        index = operator.index(index)
        return self._batcher.part(index + len(self) if -len(self) <= index < 0 else index)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    @property
    def labels_in_step(self) -> int:
        """As each batch's, but also if there is none."""
        return self._batcher.labels_in_step()

    @property
    def examples_in_step(self) -> int:
        return self._batcher.examples_in_step()

    @property
    def truncated_tokens(self) -> int:
        """What `overlong="truncate"` has cut on this rank."""
        return self._batcher.truncated_tokens()

    def restore_tokens(self, outputs: Iterable[torch.Tensor], sequence: str | None = None) -> torch.Tensor:
        """From an output of shape [rows, width, ...] for each part to [examples, the data's width, ...].

        Each token's entry is where the token was in the data, and the rest is 0. Lists count as padded on the
        right. It takes any dtype and either device, carries gradients, and never waits.

        Args:
            outputs: In the order of the parts, fillers included.
            sequence: Its name, such as "chosen_input_ids". Required if there are several.

        Raises:
            ValueError: Naming the part whose output is missing or does not fit.
        """
        return restore(self._batcher.inverse(sequence or ""), outputs, self._target)

    def restore_examples(self, outputs: Iterable[torch.Tensor]) -> torch.Tensor:
        """As `restore_tokens`, from an entry for each of a part's `example_ids` to [examples, ...]."""
        return restore(self._batcher.inverse(None), outputs, self._target)


def micro_batches(
    data: object,
    *,
    columns: Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    quadratic_length: int | None = None,
    attention_break_even: int | None = None,
    min_batches: int = 0,
    group: "dist.ProcessGroup | None" = None,
    max_length: int | Mapping[str, int] | None = None,
    overlong: Literal["error", "truncate"] = "error",
    truncation_side: Side = "right",
    truncation_keep: int = 0,
    pad_to_multiple_of: int = 1,
    layout: Literal["padded", "flat"] = "padded",
    seed: int | None = None,
    device: Device | None = None,
    pad_id: int = 0,
    pad_values: Mapping[str, float] | None = None,
    padding_side: Side = "right",
    mask_dtype: torch.dtype = torch.bool,
    position_ids: bool | None = None,
    position_offset: int = 0,
    seq_idx: bool = False,
    objective: Objective | None = None,
    attend_fillers: bool = False,
    host_lengths: bool = False,
) -> MicroBatches:
    """Cuts one step's data into few parts of like cost, none above the budget. Nothing is dropped.

        parts = micro_batches(rollouts, max_tokens=16384, layout="flat", attention_break_even=24576)
        logps = parts.restore_tokens([score(batch) for batch in parts])

    Data on the host takes no wait, and data on a GPU one. Options that are not listed here are the loader's.
    Without `max_tokens` or `batch_size`, all data is one part.

    Args:
        data: What a `Corpus` takes, such as lists, or padded tensors with an `attention_mask`.
        columns: As a corpus's.
        roles: As a corpus's.
        attention_break_even: Parts are balanced by the sum of L + L²/q. About six times the model's hidden
            size. By default they are balanced by cells.
        min_batches: Parts are split to reach it. If examples are too few, fillers are added.
        group: Ranks that each call this with their own data. After one collective they have equally many
            parts, and one `labels_in_step`. By default this rank stands alone.
        seed: Of `MaskedLM`'s draws, which need another in each call.
        device: Where the parts of data on the host are made. By default, where the data is.

    Raises:
        ValueError: As a corpus and a loader do.
        RuntimeError: If another rank of the group has raised.
    """
    # The core has the same defaults, and reading an option takes longer than padding a row.
    options = {name: value for name, value in locals().items() if value is not _DEFAULTS.get(name)}
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"snugbatch: group is {group!r}, but must be a group, such as torch.distributed.group.WORLD"
        )
    try:
        parts = _plan(options)
    except Exception:
        if group is not None:  # Or the other ranks would wait for ever.
            _all_gather(_core.RANK_FAILED, group, device)
        raise
    if group is not None:
        parts._batcher.agree(_all_gather(parts._batcher.own_counts(), group, parts._target.device))
    for warning in parts._batcher.warnings():
        warnings.warn(warning, stacklevel=2)
    return parts


_DEFAULTS = micro_batches.__kwdefaults__ or {}


def _plan(options: dict[str, Any]) -> MicroBatches:
    data = options.pop("data", None)
    if isinstance(data, Corpus):
        raise TypeError(
            "snugbatch: micro_batches takes the data that a Corpus is made from; for a corpus, use a Loader "
            "and its batches' example_ids"
        )
    roles = roles_in(options["roles"], "roles") if "roles" in options else {}
    columns = names_in(options["columns"], "columns") if "columns" in options else None
    found, wanted, _ = gather(data, columns, roles)
    found = [each for each in found if each.name in wanted or _marks_padding(each, found, roles)]
    home = home_of(found)
    target = place_for(options["device"]) if "device" in options else home
    borrowed: dict[str, torch.Tensor] = {}
    arrays = [_borrow(_shaped(each, roles, options.get("objective")), home, borrowed) for each in found]
    keywords = {name: plain(value) for name, value in options.items()}
    return MicroBatches(_core.MicroBatcher(arrays, roles, keywords, home, target), borrowed, target)


def _marks_padding(mask: Column, found: list[Column], roles: Mapping[str, str]) -> bool:
    """For a mask that `columns` does not name. A decoder's may belong to a column that was left out."""
    return mask.name != "decoder_attention_mask" or any(
        (each.name in ("labels", "decoder_input_ids") or roles.get(each.name) == "labels")
        and math.prod(each.values.shape) == math.prod(mask.values.shape)
        for each in found
    )


def _shaped(column: Column, roles: Mapping[str, str], objective: object) -> Column:
    """An empty list does not show that it would hold rows, but its name or role may say so."""
    if column.offsets is not None or column.values.shape != (0,):
        return column
    name, role = column.name, roles.get(column.name)
    # An empty tensor of labels has shown its shape.
    are_labels = (role == "labels" or name == "labels") and not isinstance(column.values, torch.Tensor)
    masks_loss = isinstance(objective, CausalLM) and objective.loss_mask == name
    is_usual = role != "per_example" and (are_labels or masks_loss or names_per_token(name))
    has_rows = is_usual or role in ("sequence", "loss_mask", "per_token")
    return Column(name, column.values, np.zeros(1, np.int64)) if has_rows else column


def _borrow(
    column: Column, home: Place, borrowed: dict[str, torch.Tensor]
) -> tuple[str, Array, Array | None, int]:
    what, values = f"column {column.name!r}", column.values
    if isinstance(values, torch.Tensor):
        values = borrowed[column.name] = readable(values, home, what, wait=False)
    elif home.cuda:
        dtype_number(values.dtype, what)
        values = readable(
            torch.tensor(values.astype(values.dtype.newbyteorder("="), "C")), home, what, wait=False
        )
    elif not isinstance(values.base, bytes):  # NumPy would not tell of a later change.
        values = values.copy()
    offsets = None if column.offsets is None else array_at(column.offsets, HOST, what)
    return column.name, array_at(values, home, what), offsets, column.width


def _all_gather(counts: list[int], group: "dist.ProcessGroup", device: Device | None) -> list[int]:
    """NCCL needs a GPU: `device` if it is one, and otherwise the current one."""
    if "gloo" in dist.get_backend_config(group) or not torch.cuda.is_available():
        device = "cpu"
    elif not (isinstance(device, int) or str(device).startswith("cuda")):
        device = "cuda"
    own = torch.tensor(counts, device=device)
    gathered = own.new_empty(dist.get_world_size(group), len(own))
    dist.all_gather(list(gathered), own, group)
    return gathered.flatten().tolist()
