from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, Literal

import torch

from . import _accelerate, _core
from ._columns import Integers, array_at, integer_vector
from ._corpus import Corpus
from ._epochs import Epochs
from ._place import HOST


class BatchSampler(Epochs, torch.utils.data.Sampler[list[int]]):
    """The batches that a `Loader` would make, as lists of example numbers, for your own dataset and collator.

        sampler = BatchSampler(lengths, max_tokens=8192)
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collator)

    It takes each example's length, and those of the loader's options that need no tokens. With
    `overlong="truncate"` or `pad_to_bucket`, the plan counts on your collator to do the same. Handing out the
    last batch ends the epoch, so there is no need to call `set_epoch`. It yields this rank's batches, also
    after `Accelerator.prepare`.
    """

    def __init__(
        self,
        lengths: Integers,
        *,
        indices: Integers | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        quadratic_length: int | None = None,
        batch_size_multiple_of: int = 1,
        group_by_length: bool | None = None,
        noise: float = 0.02,
        sort_window: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        largest_first: bool = False,
        drop_last: bool = False,
        max_length: int | None = None,
        overlong: Literal["error", "truncate", "drop"] = "error",
        buckets: Integers | None = None,
        num_buckets: int | None = None,
        bucket_batch_sizes: Integers | None = None,
        pad_to_bucket: bool = False,
        pad_to_multiple_of: int = 1,
        layout: Literal["padded", "flat"] = "padded",
        rank: int | None = None,
        world_size: int | None = None,
        accumulation: int = 1,
        attention_break_even: int | None = None,
        same_every_epoch: bool = False,
    ) -> None:
        if isinstance(lengths, Corpus):
            raise TypeError("snugbatch: a BatchSampler takes lengths, not a Corpus; give it corpus.lengths()")
        self._lengths = integer_vector(lengths, "lengths")
        self._start(locals(), len(self._lengths))

    def _make_batcher(self, options: dict[str, Any]) -> _core.Batcher:
        batcher = _core.Batcher(
            _core.of_lengths(array_at(self._lengths, HOST, "lengths"), HOST), options, HOST
        )
        examples, batches, *_ = batcher.report()
        # A loader would make a filler, but an empty list breaks a collator, and on one rank only.
        if examples < batches:
            raise ValueError(
                f"snugbatch: {examples} examples cannot fill {batches} batches, the same number on each of "
                f"{options['world_size']} ranks; use larger batches, drop_last=True, or a Loader"
            )
        return batcher

    def __len__(self) -> int:
        """This rank's batches. The same on every rank and in every epoch."""
        return self._for_this_rank().size() * _accelerate.copies_for_caller(self._rank)

    def __iter__(self) -> Iterator[list[int]]:
        batcher = self._for_this_rank()
        epoch, (tensor, offsets, _) = batcher.epoch(), batcher.list_examples()
        order, copies = tensor.numpy(), _accelerate.copies_for_caller(self._rank)
        for begin, end in pairwise(offsets):
            if end == len(order):
                batcher.set_epoch(epoch)
                batcher.skip_pass()
            yield from repeat(order[begin:end].tolist(), copies)

    @property
    def sampler(self) -> "BatchSampler":
        """The sampler itself, since Lightning and Accelerate call `batch_sampler.sampler.set_epoch`."""
        return self
