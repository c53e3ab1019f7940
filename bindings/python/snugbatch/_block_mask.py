"""FlexAttention's mask, from a batch's boundaries."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from . import _core
from ._batch import Batch, require_whole_examples, segments_of, sequence_and_prefix
from ._columns import array_at
from ._epochs import plain
from ._place import place_for

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


def _attends(
    segments: torch.Tensor,
    causal: bool,
    window: int | None,
    row: torch.Tensor,
    head: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
) -> torch.Tensor:
    """torch.compile takes `segments` as an input, so every batch of one shape runs the same graph."""
    seen = segments[row, query] == segments[row, key]
    if causal:
        seen = seen & (key <= query)
    if window is not None:
        seen = seen & (query - key < window) & (key - query < window)
    return seen


def _edges(batch: Mapping[str, Any], sequence: str, prefix: str) -> tuple[torch.Tensor, bool]:
    """The bounds of shared rows, or the lengths of padded ones, and whether the padding is on the left."""
    if prefix + "cu_seq_lens_q" in batch:
        return batch[prefix + "cu_seq_lens_q"].to(torch.int32).flatten(), False
    if not (isinstance(batch, Batch) and segments_of(batch)):
        raise ValueError(
            "snugbatch: block_mask needs a padded batch as the loader gave it, since a dict of its tensors "
            "lacks the lengths"
        )
    lengths, segments = batch._lengths_beside_tensors(sequence), segments_of(batch)[sequence]
    if batch[sequence].shape[:2] != (made := (segments["rows"], segments["width"])):
        raise ValueError(
            f"snugbatch: block_mask needs a padded batch as the loader gave it, but {sequence} has the shape "
            f"{tuple(batch[sequence].shape)} and had {made}"
        )
    return lengths, segments["pad_left"]


def block_mask(
    batch: Mapping[str, Any],
    causal: bool,
    block_size: int = 128,
    sliding_window: int | None = None,
    sequence: str | None = None,
) -> "BlockMask":
    """The `BlockMask` that keeps a batch's examples apart in FlexAttention. It never waits for a GPU.

    Args:
        batch: Of any layout. Padding is a segment of its own, so every query has a key.
        causal: Whether later tokens are hidden too.
        block_size: Queries and keys in a block.
        sliding_window: A query sees only keys that are less than this far away.
        sequence: Its name, such as "chosen_input_ids". The first by default.
    """
    from torch.nn.attention.flex_attention import BlockMask  # It is slow to import.

    if not isinstance(batch, Mapping):
        raise TypeError(f"snugbatch: block_mask takes the whole batch, not a {type(batch).__name__}")
    require_whole_examples(batch, "block_mask")
    sequence, prefix = sequence_and_prefix(batch, sequence)
    rows, width = batch[sequence].shape[:2]
    place = place_for(batch[sequence].device)
    edges, pad_left = _edges(batch, sequence, prefix)
    given = {"causal": causal, "block_size": block_size, "sliding_window": sliding_window}
    options: dict[str, Any] = {name: plain(value) for name, value in given.items()}
    *lists, segments = _core.block_mask(
        array_at(edges, place, "the batch"), rows, width, pad_left, options, place
    )
    if not place.cuda:  # Torch 2.11's compiler for the CPU can garble the names of a mask's dynamic sizes.
        torch._dynamo.mark_static(segments)
    names = (
        f"{full}{side}_{kind}"
        for side in ("kv", "q")
        for full in ("", "full_")
        for kind in ("num_blocks", "indices")
    )
    return BlockMask(
        seq_lengths=(width, width),
        BLOCK_SIZE=(options["block_size"], options["block_size"]),
        mask_mod=partial(_attends, segments, options["causal"], options["sliding_window"]),
        **dict(zip(names, lists, strict=True)),
    )
