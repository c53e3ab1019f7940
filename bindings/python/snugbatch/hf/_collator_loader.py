"""The loader for a collator that the kernels cannot replace. It plans, and the collator makes the batches."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from .._batch import Batch
from .._columns import offsets_of
from .._corpus import Corpus
from .._loader import Loader
from ._base_loader import TrainerLoader
from ._collating import Collating
from ._options import Options, is_mix, with_target
from ._terms import Terms

_MEASURED_AT_ONCE = 64
_TARGET = "target_input_ids"
_NEED_LENGTHS = (
    "max_tokens",
    "max_length",
    "buckets",
    "num_buckets",
    "largest_first",
    "attention_break_even",
)


def _describe(terms: Terms, batch: Mapping[str, Any]) -> tuple[dict[str, int], bool]:
    """Of one collated example: its cells in each sequence, and whether it has a term in the loss."""
    names = {name: name for name in batch if name.endswith("input_ids") and name != "decoder_input_ids"}
    if names and terms.has_targets and "labels" in batch:
        names[_TARGET] = "labels"
    cells = {name: torch.as_tensor(batch[source]).numel() for name, source in names.items()}
    return cells, terms.count(batch) != 0


def _stand_in(lengths: Mapping[str, Any]) -> Corpus:
    """A corpus of zeros with these lengths. A loader plans from nothing else."""
    columns = {}
    for name, each in lengths.items():
        offsets = offsets_of(np.asarray(each, np.int64))
        columns[name] = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.uint8))
    return Corpus(columns)


def _option_that_needs_lengths(options: Options) -> str | None:
    if is_mix(options) and options.get("weigh_by", "tokens") == "tokens":
        return "a mix"
    return next((name for name in _NEED_LENGTHS if options.get(name)), None)


def needs_lengths(options: Options) -> bool:
    return options.get("group_by_length") is not False or bool(_option_that_needs_lengths(options))


class Measured:
    """A dataset with its collator, and the lengths that they give, if they are to be measured."""

    def __init__(self, trainer: transformers.Trainer, dataset: object, why: str, measure: bool) -> None:
        self.collating, self.terms, self.why = Collating(trainer, dataset, why), Terms.of(trainer), why
        if len(self.collating) == 0:
            raise ValueError("snugbatch: the dataset has no example")
        self.unlabelled = False
        """Whether every example was seen to have no label."""
        lengths = self._measure(dataset, trainer.args) if measure else {}
        self.has_lengths = bool(lengths)
        self.corpus = _stand_in(lengths or {"input_ids": np.ones(len(self.collating))})
        if isinstance(dataset, Corpus):
            self.corpus = Corpus._of(self.corpus._data.with_sources(dataset._data.sources()))

    def _measure(self, dataset: Any, args: transformers.TrainingArguments) -> dict[str, Any]:  # noqa: ANN401
        each_alone = partial(self.collating.each_alone, partial(_describe, self.terms))
        ((sequences, _),) = each_alone([0])
        if not sequences:
            return {}
        # Sequences are padded apart, so one number cannot stand for several.
        if len(sequences) == 1 and args.length_column_name in getattr(dataset, "column_names", ()):
            stored = dataset.with_format("numpy")[args.length_column_name][:]
            if np.array_equal(stored[0], sum(sequences.values())):
                return {"input_ids": stored}
        jobs = torch.utils.data.BatchSampler(range(len(self.collating)), _MEASURED_AT_ONCE, drop_last=False)
        found = list(chain.from_iterable(self.collating.in_workers(each_alone, jobs, args)))
        self.unlabelled = not any(labelled for _, labelled in found)
        return {name: [cells.get(name, 0) for cells, _ in found] for name in sequences}


def _join(plan: Batch, collated: Mapping[str, Any]) -> Batch:
    batch = Batch(collated)
    batch._source = plan._source
    return batch


class CollatorLoader(TrainerLoader):
    def __init__(self, data: Measured, args: transformers.TrainingArguments, options: Options) -> None:
        if not data.has_lengths and (asked := _option_that_needs_lengths(options)):
            remedy = 'give weigh_by="examples"' if asked == "a mix" else "leave it out"
            raise ValueError(
                f"snugbatch: loader_options has {asked}, but {data.why}, and its batches have no input_ids "
                f"to count; {remedy}"
            )
        if data.terms.has_targets:
            options = with_target(options, _TARGET if _TARGET in data.corpus.columns else None)
        self._plan_options = options if data.has_lengths else options | {"group_by_length": False}
        super().__init__(data.corpus, **self._plan_options)
        self._data, self._args = data, args

    def _seed(self) -> tuple[int, int]:
        return self._options["seed"], 0 if self._options["same_every_epoch"] else self.epoch

    def _examples(self, plan: Batch) -> list[int]:
        # A collator needs an example, so a filler batch repeats one, which then has no weight.
        indices = self._options["indices"]
        return plan.example_ids[: plan.num_examples].tolist() or [0 if indices is None else int(indices[0])]

    def next(self) -> Batch:
        seed, plan = self._seed(), super().next()
        return _join(plan, self._data.collating.batch(seed, self._examples(plan)))

    def _adapt_all(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        collating, size = self._data.collating, self.batches_left
        collate = partial(collating.batch, self._seed())
        if (first := next(batches, None)) is None:
            return
        # Workers run ahead of training. They follow a second loader, so that our state names the right batch.
        ahead = Loader(self._corpus, **self._plan_options)
        ahead.load_state_dict(self.state_dict())
        plans = chain([first], (ahead.next() for _ in range(size - 1)))
        results = collating.in_workers(collate, map(self._examples, plans), self._args)
        for plan, collated in zip(chain([first], batches), results, strict=True):
            yield _join(plan, collated)

    def describe(self) -> str:
        report = self.report()
        if self._data.has_lengths:
            return str(report)
        return f"{report.examples} examples in {report.batches} batches"

    def has_no_label(self) -> bool:
        return self._data.unlabelled

    def rows(self, batch: Batch) -> int:
        return max(batch.num_examples, 1)

    def real_tokens(self, batch: Batch) -> torch.Tensor:
        if batch.num_examples and "attention_mask" in batch and batch["attention_mask"].ndim < 4:
            return torch.count_nonzero(batch["attention_mask"])
        return torch.tensor(batch["input_ids"].numel() if batch.num_examples and "input_ids" in batch else 0)

    def terms(self, batch: Batch) -> int:
        labels = self._data.terms.count(batch)
        return batch.num_examples if labels is None or batch.num_examples == 0 else labels
