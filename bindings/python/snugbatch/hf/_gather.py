"""Gathers tensors whose number of rows differs by rank. Accelerate's `gather` needs one shape."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from accelerate.utils import recursively_apply

Gather = Callable[[Any], Any]


def gather_rows(gather: Gather, rows: torch.Tensor, counts: Sequence[int]) -> torch.Tensor:
    """The first `counts[rank]` rows of each rank."""
    most = max(*counts, 1)
    filled = rows.new_zeros((most, *rows.shape[1:]))
    filled[: len(rows)] = rows[:most].detach()
    by_rank = gather(filled).split(most)
    return torch.cat([part[:count] for part, count in zip(by_rank, counts, strict=True)])


def of_any_size(gather: Gather) -> Gather:
    """For a `compute_loss` that gathers a value for each example, as TRL's do for their logs."""

    def one(tensor: torch.Tensor) -> Any:  # noqa: ANN401
        if tensor.ndim == 0:
            return gather(tensor)
        return gather_rows(gather, tensor, gather(torch.tensor([len(tensor)], device=tensor.device)).tolist())

    return lambda nested: recursively_apply(one, nested, error_on_other_type=True)
