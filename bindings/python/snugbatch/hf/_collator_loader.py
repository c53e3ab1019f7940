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
from ._collating import Collating, EachAlone, Job, run_jobs
from ._options import Options, is_mix, with_target
from ._terms import Terms

_MEASURED_AT_ONCE = 64
_TARGET = "target_input_ids"
_NEED_LENGTHS = ("max_tokens", "max_length", "buckets", "num_buckets")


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


def _stored_lengths(dataset: Any, name: str) -> Any:  # noqa: ANN401
    return dataset.with_format("numpy")[name][:] if name in getattr(dataset, "column_names", ()) else None


def needs_lengths(options: Options) -> bool:
    if is_mix(options) and options.get("weigh_by", "tokens") == "tokens":
        return True
    return options.get("group_by_length") is not False or any(options.get(name) for name in _NEED_LENGTHS)


class Measured:
    """A dataset with its collator, and the lengths that they give."""

    def __init__(
        self,
        trainer: transformers.Trainer,
        dataset: object,
        collating: Collating,
        terms: Terms,
        options: Options,
    ) -> None:
        self.collating, self.terms = collating, terms
        self.unlabelled = False
        """Whether every example was seen to have no label."""
        self.has_lengths = False
        size, args = len(collating), trainer.args
        if size == 0:
            raise ValueError("snugbatch: the dataset has no example")
        lengths: Mapping[str, Any] = {"input_ids": np.ones(size)}
        if needs_lengths(options):
            each_alone = EachAlone(collating, partial(_describe, terms))
            ((sequences, _),) = each_alone[Job([0], [0])]
            self.has_lengths = bool(sequences)
            # Sequences are padded apart, so one number cannot stand for several.
            stored = _stored_lengths(dataset, args.length_column_name) if len(sequences) == 1 else None
            if stored is not None and np.array_equal(stored[0], sum(sequences.values())):
                lengths = {"input_ids": stored}
            elif sequences:
                starts = range(0, size, _MEASURED_AT_ONCE)
                jobs = [Job(range(start, min(start + _MEASURED_AT_ONCE, size)), [start]) for start in starts]
                found = list(chain.from_iterable(run_jobs(each_alone, jobs, args)))
                lengths = {name: [cells.get(name, 0) for cells, _ in found] for name in sequences}
                self.unlabelled = not any(labelled for _, labelled in found)
            elif asked := next((name for name in _NEED_LENGTHS if options.get(name)), None):
                raise ValueError(
                    f"snugbatch: loader_options has {asked}, but the collator's batches have no input_ids "
                    "to count; leave it out, and use per_device_train_batch_size"
                )
        self.corpus = _stand_in(lengths)
        if isinstance(dataset, Corpus):
            self.corpus = Corpus._of(self.corpus._data.with_sources(dataset._data.sources()))


class CollatorLoader(TrainerLoader):
    def __init__(self, data: Measured, args: transformers.TrainingArguments, options: Options) -> None:
        if is_mix(options) and options.get("weigh_by", "tokens") == "tokens" and not data.has_lengths:
            raise ValueError(
                'snugbatch: the collator\'s batches have no input_ids to count; give weigh_by="examples"'
            )
        if data.terms.has_targets:
            options = with_target(options, _TARGET if _TARGET in data.corpus.columns else None)
        self._plan_options = options if data.has_lengths else options | {"group_by_length": False}
        super().__init__(data.corpus, **self._plan_options)
        self._data, self._args = data, args

    def _job(self, plan: Batch, epoch: int) -> Job:
        # A collator needs an example, so a filler batch repeats one, which then has no weight.
        indices = self._options["indices"]
        examples = plan.example_ids[: plan.num_examples].tolist() or [
            0 if indices is None else int(indices[0])
        ]
        epoch = 0 if self._options["same_every_epoch"] else epoch
        return Job(examples, [self._options["seed"], epoch, *examples])

    @staticmethod
    def _join(plan: Batch, collated: Mapping[str, Any]) -> Batch:
        batch = Batch(collated)
        batch._source = plan._source
        return batch

    def next(self) -> Batch:
        epoch, plan = self.epoch, Loader.next(self)
        return self._join(plan, self._data.collating[self._job(plan, epoch)])

    def _adapt_all(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        epoch, size = self.epoch, self.batches_left
        if (first := next(batches, None)) is None:
            return
        # Workers run ahead of training. They follow a second loader, so that our state names the right batch.
        ahead = Loader(self._corpus, **self._plan_options)
        ahead.load_state_dict(self.state_dict())
        plans = chain([first], (ahead.next() for _ in range(size - 1)))
        results = run_jobs(self._data.collating, (self._job(plan, epoch) for plan in plans), self._args)
        for plan, collated in zip(chain([first], batches), results, strict=True):
            yield self._join(plan, collated)

    def describe(self) -> str:
        report = self.report()
        return (
            str(report)
            if self._data.has_lengths
            else f"{report.examples} examples in {report.batches} batches"
        )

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
