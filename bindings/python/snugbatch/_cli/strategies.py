"""Ways to batch a corpus, each measured on the plans that a loader would follow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._columns import array_at
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import Seq2Seq
from .._place import HOST
from .._report import Report

Options = dict[str, Any]
Lengths = dict[str, NDArray[np.int64]]
"""The examples' lengths, by the name of the sequence."""

DEFAULT_BATCH_SIZE = 32
DEFAULT_NUM_BUCKETS = 8
_COMMON_TO_ALL = ("max_length", "overlong", "pad_to_multiple_of")

# Batch-mates are examples in the same batch. In a large corpus they are counted on a sample. The sample is
# smaller for packed rows or several sequences, since their batches must be collated, not just planned.
_MOST_EXAMPLES_PLANNED = 1_000_000
_MOST_EXAMPLES_COLLATED = 250_000
_LEAST_EXAMPLES_COLLATED = 1_000
_MOST_TOKENS_COLLATED = 20_000_000


@dataclass(frozen=True)
class Outcome:
    name: str
    """An identifier that scripts rely on."""
    options: Options
    report: Report
    repeated_batch_mates: float | None
    """The fraction of batch-mates that meet again next epoch. None without mates, or when splitting."""
    repeated_batch_mates_sample: int | None
    """The number of examples on which the fraction was measured, if not on all."""

    @property
    def title(self) -> str:
        return "pad to the longest" if self.name == "pad_to_longest" else self.name.replace("_", " ")


def _power_of_two(at_least: float) -> int:
    return 1 << (max(int(np.ceil(at_least)), 1) - 1).bit_length()


def strategies(lengths: Lengths, given: Options) -> Iterator[tuple[str, Options]]:
    """Names and loader options, the baseline first. `given` holds the options that the user has set."""
    common = {name: value for name, value in given.items() if name in _COMMON_TO_ALL}
    if "labels" in lengths:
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
    if "labels" not in lengths:
        yield "flat", budget | {"layout": "flat"} | common
    if len(lengths) == 1:
        row = max(min(row, max_tokens // multiple * multiple), min(widest, given.get("max_length", widest)))
        yield "packed", budget | {"layout": "packed"} | common | {"max_length": row}


def _mates(sizes: NDArray[np.int64]) -> int:
    return int((sizes * (sizes - 1)).sum())


def _repeated(first: NDArray[np.int64], second: NDArray[np.int64]) -> float | None:
    """The arrays hold each example's batch number in two epochs, or -1 if it is in no batch."""
    mates = _mates(np.bincount(first[first >= 0]))
    both = (first >= 0) & (second >= 0)
    meetings = np.unique((first[both] << 32) | second[both], return_counts=True)[1]
    return _mates(meetings) / mates if mates else None


def _planned(lengths: NDArray[np.int64], options: Options, epoch: int) -> NDArray[np.int64]:
    batcher = _core.Batcher(_core.of_lengths(array_at(lengths, HOST, "lengths"), HOST), options, HOST)
    batcher.set_epoch(epoch)
    order, offsets = batcher.list_examples()
    batch_of = np.full(len(lengths), -1)
    batch_of[order.numpy()] = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return batch_of


def _collated(loader: Loader, examples: int) -> NDArray[np.int64]:
    """Each example's batch number, found by running through the loader's next epoch."""
    batch_of = np.full(examples + 1, -1)
    for number, batch in enumerate(loader):
        batch_of[batch.example_ids.numpy()] = number  # Filler rows are -1, which is the extra last entry.
    return batch_of[:-1]


def _drawn(size: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).choice(size, count, replace=False, shuffle=False)


def measure(corpus: Corpus, lengths: Lengths, name: str, options: Options) -> Outcome:
    """`corpus` must have no columns but its sequences."""
    size = len(corpus)
    report = Loader(corpus, world_size=1, **options).report()
    if options.get("overlong") == "split":  # A batch does not say which part of an example it has.
        return Outcome(name, options, report, None, None)
    if len(lengths) == 1 and options.get("layout") != "packed":
        count = min(size, _MOST_EXAMPLES_PLANNED)
        (only,) = lengths.values()
        chosen = only[_drawn(size, count)] if count < size else only
        repeated = _repeated(_planned(chosen, options, 0), _planned(chosen, options, 1))
    else:
        by_tokens = max(size * _MOST_TOKENS_COLLATED // max(report.tokens, 1), _LEAST_EXAMPLES_COLLATED)
        count = min(size, _MOST_EXAMPLES_COLLATED, by_tokens)
        loader = Loader(
            corpus, indices=_drawn(size, count) if count < size else None, world_size=1, **options
        )
        repeated = _repeated(_collated(loader, size), _collated(loader, size))
    return Outcome(name, options, report, repeated, count if count < size else None)
