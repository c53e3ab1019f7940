import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch

from . import _accelerate, _core, _state
from ._batch import Batch
from ._columns import Integers
from ._corpus import Corpus, refuse_unjoined
from ._epochs import Epochs, Layout, Overlong, Side, WeighBy, plain
from ._objectives import Objective
from ._place import Device, Place, place_for


class Loader(Epochs):
    """Makes batches on the corpus's device, on Torch's current stream and from Torch's allocator.

        loader = Loader(corpus, max_tokens=8192, pad_id=tokenizer.pad_token_id)
        for epoch in range(3):
            for batch in loader:
                model(**batch).loss.backward()

    Handing out the last batch ends the epoch, so the next pass is the next epoch. A pass after a `break`
    restarts from where the last one began. Planning an epoch waits for the stream; a step never does. One of
    `batch_size`, `max_tokens` and `bucket_batch_sizes` is required. docs/options.md describes each option.

    Args:
        corpus: The examples.
        indices: The examples to use, repeats allowed. All by default.
        weights: Mixes the corpus's named sources. Each is walked without replacement, across epochs.
        weigh_by: What `weights` and `epoch_size` count.
        epoch_size: How much an epoch draws. The corpus's total by default.
        batch_size: Most rows in a batch; most examples when flat.
        max_tokens: Most cells in a batch, padding included, summed over sequences. Or a dict with a budget
            for each.
        quadratic_length: A row of width w costs w + w²/q of `max_tokens`.
        batch_size_multiple_of: The preferred multiple of rows. Nothing is dropped for it.
        group_by_length: Sort by noisy length. By default, when the layout is padded.
        noise: Sort by length × (1 + uniform(-noise, noise)), drawn anew each epoch.
        sort_window: Sort only within random windows of this many examples.
        shuffle: If false: shortest first when grouping, else input order.
        seed: With the epoch, decides every random draw. The same on all ranks.
        largest_first: The costliest step comes first, so that memory fails at once.
        drop_last: Only full batches and full steps. What goes is drawn at random.
        max_length: One limit, or a dict with one for each sequence. The width of a packed or concatenated
            row.
        overlong: What happens to an example beyond `max_length`.
        truncation_side: The end that is cut, or "random" for a fresh crop in each epoch.
        truncation_keep: Tokens at that end that survive: 1 keeps a final [SEP].
        split_overlap: Tokens that neighbouring parts of a split example share.
        split_prefix: Leading tokens that every part repeats: a number, or the name of a column of them.
        split_suffix: Trailing tokens that every part repeats.
        buckets: Inclusive upper widths, rising. No batch spans two.
        num_buckets: Or this many widths, chosen to minimise padding.
        bucket_batch_sizes: Most rows in a batch, for each bucket.
        pad_to_bucket: Pad to the bucket's width, not to the batch's longest example.
        fixed_shapes: Also add filler rows, so that each bucket has one shape.
        short_segments: A fixed flat shape then has few segments, none much longer than an example, as
            flash attention wants.
        pad_to_multiple_of: Round widths up. A dict has a multiple for each sequence.
        layout: An example a row; one row with no padding; or rows of `max_length`, packed with whole
            examples or cut from them all end to end.
        max_examples_per_row: When packed.
        rank: This process's rank. By default that of torch.distributed, even if it starts later.
        world_size: Likewise. `world_size=1` gives every process the whole epoch.
        accumulation: Batches in an optimizer step, on each rank.
        attention_break_even: Ranks get batches of like cost, where an example of length L costs L + L²/q.
            About six times the model's hidden size.
        context_rank: This process's share of each example, under context parallelism.
        context_size: The processes that share each example. They have one `rank`.
        same_every_epoch: Every epoch has the batches and the masks of epoch 0. For validation.
        device: Where batches are made. A corpus on the host is streamed to a CUDA device.
        stream_bytes: Most memory there for tokens on their way.
        pad_id: The fill of sequences. Masks and labels follow lengths, so it may equal a real id.
        pad_values: Fills by column. Otherwise -100 for integer labels, else 0.
        padding_side: Where padded rows have their padding. A decoder's is always on the right.
        mask_dtype: Of `attention_mask`.
        position_ids: Add them. By default, unless rows are padded on the right.
        position_offset: The first position. RoBERTa needs 2.
        seq_idx: Add each cell's segment number, unless the layout is padded.
        objective: `CausalLM`, `MaskedLM`, `Seq2Seq` or `SpanCorruption`.
        attend_fillers: A padded row with no token attends to one pad token, and has length 1. For models
            that give NaN on an empty row.
        host_lengths: `batch.lengths` is on the host, with no wait, as CTC and `pack_padded_sequence` want.

    Raises:
        ValueError: For options that are out of range or contradict each other or the corpus, and for an
            example that cannot fit.
    """

    def __init__(
        self,
        corpus: Corpus,
        *,
        indices: Integers | None = None,
        weights: Mapping[str, float] | None = None,
        weigh_by: WeighBy = "tokens",
        epoch_size: int | None = None,
        batch_size: int | None = None,
        max_tokens: int | Mapping[str, int] | None = None,
        quadratic_length: int | None = None,
        batch_size_multiple_of: int = 1,
        group_by_length: bool | None = None,
        noise: float = 0.02,
        sort_window: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        largest_first: bool = False,
        drop_last: bool = False,
        max_length: int | Mapping[str, int] | None = None,
        overlong: Overlong = "error",
        truncation_side: Side | Literal["random"] = "right",
        truncation_keep: int = 0,
        split_overlap: int = 0,
        split_prefix: int | str = 0,
        split_suffix: int = 0,
        buckets: Integers | None = None,
        num_buckets: int | None = None,
        bucket_batch_sizes: Integers | None = None,
        pad_to_bucket: bool = False,
        fixed_shapes: bool = False,
        short_segments: bool = False,
        pad_to_multiple_of: int | Mapping[str, int] = 1,
        layout: Layout = "padded",
        max_examples_per_row: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        accumulation: int = 1,
        attention_break_even: int | None = None,
        context_rank: int | None = None,
        context_size: int = 1,
        same_every_epoch: bool = False,
        device: Device | None = None,
        stream_bytes: int | None = None,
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
    ) -> None:
        refuse_unjoined(corpus)
        if not isinstance(corpus, Corpus):
            raise TypeError(
                f"snugbatch: a loader takes a Corpus, not a {type(corpus).__name__}; wrap it in "
                "snugbatch.Corpus"
            )
        # torch.distributed's ranks would give the processes of one group different batches.
        if context_size != 1 and (context_rank is None or world_size is None):
            raise ValueError(
                "snugbatch: context_size needs context_rank, and the rank and world_size of the "
                "data-parallel group; with only one group, give world_size=1"
            )
        self._corpus = corpus
        self._start(locals(), len(corpus))
        for warning in self._batcher.warnings():
            warnings.warn(warning, stacklevel=2)

    def _make_batcher(self, options: dict[str, Any]) -> _core.Batcher:
        self._target: Place = place_for(
            self._corpus.device if options["device"] is None else options["device"]
        )
        return _core.Batcher(self._corpus._data, options, self._target)

    def _source_names(self) -> Iterable[str]:
        return self._corpus.sources

    def __len__(self) -> int:
        """This rank's batches in an epoch. The same on every rank, and in all epochs of one mix."""
        return self._for_this_rank().size()

    def __iter__(self) -> Iterator[Batch]:
        self._leave_last_batch()
        batcher = self._for_this_rank()
        number = batcher.begin_pass()
        take, stream = batcher.next, self._target.stream
        if not batcher.in_pass():
            return
        this_pass = _accelerate.Pass(self)
        batch, more = take(number, stream())
        while more:
            yield batch
            del batch  # Before the next is made, so that the allocator can reuse its memory.
            batch, more = take(number, stream())
        unmark = self._unmark = this_pass.mark_last_batch(self._options["accumulation"], may_guess=True)
        try:
            yield batch
        finally:
            if unmark:
                unmark()

    _unmark: Callable[[], object] | None = None
    _steps: _accelerate.Pass | None = None  # The pass of `next`.

    def _leave_last_batch(self) -> None:
        self._steps = None
        if self._unmark:
            self._unmark()
            self._unmark = None

    def next(self) -> Batch:
        """The next batch from where the loader stands, on into the next epoch. For training by steps."""
        if not self._batcher.in_pass():
            self._leave_last_batch()
            self._for_this_rank()
        self._steps = self._steps or _accelerate.Pass(self)
        batch = self._batcher.step(self._target.stream())
        if not self._batcher.in_pass():
            self._unmark = self._steps.mark_last_batch(self._options["accumulation"], may_guess=False)
        return batch

    @property
    def sampler(self) -> "Loader":
        """The loader itself, since Lightning and many scripts call `loader.sampler.set_epoch`."""
        return self

    batch_sampler = None
    """Lightning expects this of whatever has a `sampler`."""

    def set_weights(self, weights: Mapping[str, float], epoch: int | None = None) -> None:
        """Changes the mix from `epoch` on, by default from the next that has not begun.

        It replaces the changes that were to come from there on. Call it on every rank.
        """
        self._batcher.set_weights(plain(weights), None if epoch is None else operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Names the next batch, in values that JSON can hold. The same on every rank, and it never waits."""
        return _state.save(self._batcher)

    def load_state_dict(self, state: Mapping[str, Any], *, resize: bool = False) -> None:
        """Makes the next pass go on from `state`, whatever the world size, accumulation or device was then.

        Args:
            state: From `state_dict`.
            resize: Accept a state that was saved with another batch size, budget or width. The rest of its
                epoch is cut anew from what has not been seen.

        Raises:
            ValueError: Naming what differs, for another corpus or options that change the plan.
        """
        _state.load(self._batcher, state, resize)

    def make_buffers(self) -> list[Batch]:
        """With `fixed_shapes`: a batch of fillers for each bucket that holds an example, narrowest first."""
        return self._for_this_rank().make_buffers()

    def next_into(self, buffers: Sequence[Batch]) -> int | None:
        """Writes the next batch over the buffer of its bucket, and returns that buffer's index.

        No tensor is allocated or moved, so a CUDA graph that reads the buffer can be replayed:

            while (bucket := loader.next_into(buffers)) is not None:
                graphs[bucket].replay()

        Returns None once after an epoch's last batch. Order the buffers' use across streams yourself.
        """
        batcher = self._batcher if self._batcher.in_pass() else self._for_this_rank()
        return batcher.next_into(list(buffers))
