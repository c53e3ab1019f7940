"""Runs the user's dataset and collator on the host."""

import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from .._corpus import Corpus
from ._rows import rows_of


class Job(NamedTuple):
    examples: Sequence[int]
    seed: Sequence[int]


@contextmanager
def _seeded(entropy: Sequence[int]) -> Iterator[None]:
    """Seeds the global generators that transforms and collators draw from, and restores them afterwards."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed = int(np.random.SeedSequence([each % 2**64 for each in entropy]).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _uneven(rows: list[Any]) -> str:
    """The columns of numbers whose lengths differ among the rows."""
    lengths: dict[str, set[int]] = {}
    for row in rows:
        for name, item in row.items() if isinstance(row, Mapping) else ():
            if isinstance(item, list) or getattr(item, "ndim", 0) > 0:
                lengths.setdefault(name, set()).add(len(item))
    return " and ".join(name for name, found in lengths.items() if len(found) > 1)


class Collating(torch.utils.data.Dataset[Any]):
    """Maps a `Job` to the collator's batch. Each job has its own seed, so workers and resumes change no draw.

    Args:
        columns: Those that the collator may see, or None for all.
        standard: Why the collator runs, if it is one that the kernels usually replace.
    """

    def __init__(
        self,
        dataset: Any,  # noqa: ANN401
        collator: transformers.DataCollator,
        columns: Collection[str] | None,
        standard: str | None,
    ) -> None:
        if isinstance(dataset, Corpus | Mapping):
            dataset = rows_of(dataset)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"snugbatch: the Trainer needs a dataset with a length, not a {type(dataset).__name__}"
            )
        if columns is not None and hasattr(dataset, "select_columns"):
            # As in transformers, columns are removed before a transform, and what it adds stays.
            used = [name for name in dataset.column_names if name in columns]
            if not used:
                raise ValueError(
                    f"snugbatch: the model takes none of the columns {', '.join(dataset.column_names)}; if "
                    "the collator or a transform reads them, set remove_unused_columns=False"
                )
            dataset = dataset.remove_columns([name for name in dataset.column_names if name not in used])
            columns = None
        self._dataset, self._collator, self._columns = dataset, collator, columns
        self._standard = standard

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, job: Job) -> dict[str, Any]:
        with _seeded(job.seed):
            return self.collate(self.fetch(job.examples))

    def fetch(self, examples: Sequence[int]) -> list[Any]:
        fetch_all = getattr(self._dataset, "__getitems__", None)
        rows = fetch_all(list(examples)) if fetch_all else [self._dataset[each] for each in examples]
        if self._columns is None or not isinstance(rows[0], Mapping):
            return list(rows)
        return [{name: row[name] for name in row if name in self._columns} for row in rows]

    def collate(self, rows: list[Any]) -> dict[str, Any]:
        try:
            batch = self._collator(rows)
        except (ValueError, RuntimeError) as error:
            if self._standard and (uneven := _uneven(rows)):
                raise ValueError(
                    f"snugbatch: {self._standard}, and fails on {uneven} of unequal length; give a "
                    "data_collator that pads them"
                ) from error
            raise
        if not isinstance(batch, Mapping):
            raise TypeError(f"snugbatch: the data_collator must return a dict, not a {type(batch).__name__}")
        return dict(batch)


class EachAlone(torch.utils.data.Dataset[Any]):
    """Maps a `Job` to what `describe` says of each of its examples, collated alone."""

    def __init__(self, collating: Collating, describe: Any) -> None:  # noqa: ANN401
        self._collating, self._describe = collating, describe

    def __getitem__(self, job: Job) -> list[Any]:
        with _seeded(job.seed):
            rows = self._collating.fetch(job.examples)
            return [self._describe(self._collating.collate([row])) for row in rows]


def _unchanged(item: object) -> object:
    return item


def run_jobs(
    work: torch.utils.data.Dataset[Any], jobs: Iterable[Job], args: transformers.TrainingArguments
) -> Iterator[Any]:
    """The results in order, from as many workers as the training arguments ask for."""
    loader = torch.utils.data.DataLoader(
        work,
        batch_size=None,
        sampler=jobs,
        collate_fn=_unchanged,
        num_workers=args.dataloader_num_workers,
        prefetch_factor=args.dataloader_prefetch_factor,
        multiprocessing_context=getattr(args, "dataloader_multiprocessing_context", None),
        pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
        generator=torch.Generator(),  # Or starting a pass would draw from the generator that dropout uses.
    )
    return iter(loader)
