"""Ways to batch a corpus, each measured on the plans that a loader would follow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus import Corpus
from .._loader import Loader
from .._objectives import Seq2Seq
from .._report import Report
from .sequences import Sequences

Options = dict[str, Any]

DEFAULT_BATCH_SIZE = 32
DEFAULT_NUM_BUCKETS = 8
_COMMON_TO_ALL = ("max_length", "overlong", "pad_to_multiple_of", "weights", "weigh_by", "epoch_size")

# Batch-mates are examples in the same batch. In a larger corpus they are counted on a sample.
_MOST_EXAMPLES_COMPARED = 1_000_000


@dataclass(frozen=True)
class Outcome:
    name: str
    """An identifier that scripts rely on."""
    options: Options
    report: Report
    repeated_batch_mates: float | None
    """The fraction of batch-mates that meet again next epoch. None without mates, in parts or in a mix."""
    repeated_batch_mates_sample: int | None
    """The number of examples on which the fraction was measured, if not on all."""

    @property
    def title(self) -> str:
        return "pad to the longest" if self.name == "pad_to_longest" else self.name.replace("_", " ")


def _power_of_two(at_least: float) -> int:
    return 1 << (max(int(np.ceil(at_least)), 1) - 1).bit_length()


def strategies(sequences: Sequences, given: Options) -> Iterator[tuple[str, Options]]:
    """Names and loader options, the baseline first. `given` holds the options that the user has set."""
    lengths = sequences.lengths
    common = {name: value for name, value in given.items() if name in _COMMON_TO_ALL}
    if sequences.target is not None:
        common["objective"] = Seq2Seq()
    multiple = given.get("pad_to_multiple_of", 1)
    cut = [np.minimum(each, given.get("max_length", each.max())) for each in lengths.values()]
    widest = sum(-(-max(int(each.max()), 1) // multiple) * multiple for each in cut)

    # By default, batch_size is the rows that always fit max_tokens, and max_tokens holds an average batch.
    batch_size = given.get("batch_size") or given.get("max_tokens", 0) // widest or DEFAULT_BATCH_SIZE
    usual = batch_size * sum(float(each.mean()) for each in cut)
    row = given.get("max_length", max(_power_of_two(widest) // multiple * multiple, widest))
    least = max(widest + (multiple - 1) * len(cut), -(-row // multiple) * multiple if len(cut) == 1 else 0)
    max_tokens = given.get("max_tokens", _power_of_two(max(usual, least)))
    rows, budget = {"batch_size": batch_size}, {"max_tokens": max_tokens}

    ungrouped = rows | {"group_by_length": False}
    yield "pad_to_longest", ungrouped | {"num_buckets": 1, "pad_to_bucket": True} | common
    yield "pad_each_batch", ungrouped | common
    yield "group_loosely", rows | {"noise": 0.1} | common
    yield "group_by_length", rows | common
    yield "token_budget", budget | common
    buckets = {"num_buckets": given.get("num_buckets", DEFAULT_NUM_BUCKETS), "fixed_shapes": True}
    yield "fixed_shapes", budget | buckets | common
    if sequences.target is None:
        yield "flat", budget | {"layout": "flat"} | common
    if len(lengths) == 1:
        row = max(min(row, max_tokens // multiple * multiple), min(widest, given.get("max_length", widest)))
        yield "packed", budget | {"layout": "packed"} | common | {"max_length": row}
        if "weights" in given and row % multiple == 0:
            common.pop("overlong", None)
            yield "concatenated", budget | {"layout": "concatenated"} | common | {"max_length": row}


def _mates(sizes: NDArray[np.int64]) -> int:
    return int((sizes * (sizes - 1)).sum())


def _repeated(first: NDArray[np.int64], second: NDArray[np.int64]) -> float | None:
    """The arrays hold each example's batch number in two epochs, or -1 if it is in no batch."""
    mates = _mates(np.bincount(first[first >= 0]))
    both = (first >= 0) & (second >= 0)
    meetings = np.unique((first[both] << 32) | second[both], return_counts=True)[1]
    return _mates(meetings) / mates if mates else None


def _planned(loader: Loader, examples: int, epoch: int) -> NDArray[np.int64]:
    """Each example's batch number. No batch is made, so the cost does not depend on the cells."""
    loader.set_epoch(epoch)
    order, offsets, _ = loader._batcher.list_examples()
    batch_of = np.full(examples, -1)
    batch_of[order.numpy()] = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return batch_of


def measure(corpus: Corpus, name: str, options: Options) -> Outcome:
    """`corpus` must have no columns but its sequences and their masks."""
    size = len(corpus)
    loader = Loader(corpus, world_size=1, **options)
    report = loader.report()
    # A plan does not say which part of an example a batch has, and a mix's epochs have other examples.
    if options.get("overlong") == "split" or "weights" in options:
        return Outcome(name, options, report, None, None)
    sample = _MOST_EXAMPLES_COMPARED if size > _MOST_EXAMPLES_COMPARED else None
    if sample:
        drawn = np.random.default_rng(0).choice(size, sample, replace=False, shuffle=False)
        loader = Loader(corpus, indices=drawn, world_size=1, **options)
    repeated = _repeated(_planned(loader, size, 0), _planned(loader, size, 1))
    return Outcome(name, options, report, repeated, sample)
