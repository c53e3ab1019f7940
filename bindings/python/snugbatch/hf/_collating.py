"""Runs the user's dataset and collator on the host."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from .._corpus import Corpus
from . import _options, _trainers
from ._rows import Rows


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


class Collating:
    """A dataset and its collator. It holds no model, so that it can be sent to a worker."""

    def __init__(self, trainer: transformers.Trainer, dataset: Any, why: str) -> None:  # noqa: ANN401
        """`why` says why the collator runs."""
        columns: set[str] = set()  # Those that the collator gets. It gets all if this is empty.
        if trainer.args.remove_unused_columns and not _trainers.is_sentence_trainer(trainer):
            columns = _trainers.signature_columns(trainer)
        for name, role in dataset.roles.items() if columns and isinstance(dataset, Corpus) else ():
            if role in ("loss_mask", "prompt_length") and name not in columns:
                raise ValueError(
                    f"snugbatch: {why}, and would not get the corpus's {name!r}, which says what is learned; "
                    "if it applies that column, set remove_unused_columns=False"
                )
        if isinstance(dataset, Corpus | Mapping):
            dataset = Rows(dataset)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"snugbatch: the Trainer needs a dataset with a length, not a {type(dataset).__name__}"
            )
        if columns and hasattr(dataset, "select_columns"):
            # As in transformers, columns are removed before a transform, and what it adds stays.
            if columns.isdisjoint(dataset.column_names):
                raise ValueError(
                    f"snugbatch: the model takes none of the columns {', '.join(dataset.column_names)}; if "
                    "the collator or a transform reads them, set remove_unused_columns=False"
                )
            dataset, columns = dataset.remove_columns(list(set(dataset.column_names) - columns)), set()
        self._dataset, self._collator, self._columns = dataset, trainer.data_collator, columns
        self._why_standard_runs = None if _options.why_not_replaced(self._collator) else why

    def __len__(self) -> int:
        return len(self._dataset)

    def batch(self, seed: Sequence[int], examples: list[int]) -> dict[str, Any]:
        """Each batch has its own seed, so workers and resumes change no draw."""
        with _seeded([*seed, *examples]):
            return self._collate(self._fetch(examples))

    def each_alone(self, describe: Callable[[Any], Any], examples: list[int]) -> list[Any]:
        with _seeded(examples):
            return [describe(self._collate([row])) for row in self._fetch(examples)]

    def in_workers(
        self, work: Callable[..., Any], jobs: Iterable[list[int]], args: transformers.TrainingArguments
    ) -> Iterator[Any]:
        """What `work` makes of each list of examples, in order, from as many workers as `args` asks for."""
        numbers: Any = range(len(self))
        loader = torch.utils.data.DataLoader(
            numbers,
            batch_sampler=jobs,
            collate_fn=work,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=getattr(args, "dataloader_multiprocessing_context", None),
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
            generator=torch.Generator(),  # Or starting a pass would draw from the one that dropout uses.
        )
        return iter(loader)

    def _fetch(self, examples: list[int]) -> list[Any]:
        fetch_all = getattr(self._dataset, "__getitems__", None)
        rows = fetch_all(examples) if fetch_all else [self._dataset[each] for each in examples]
        if not self._columns or not isinstance(rows[0], Mapping):
            return list(rows)
        return [{name: row[name] for name in row if name in self._columns} for row in rows]

    def _collate(self, rows: list[Any]) -> dict[str, Any]:
        try:
            batch = self._collator(rows)
        except (ValueError, RuntimeError) as error:
            if self._why_standard_runs and (uneven := _uneven(rows)):
                raise ValueError(
                    f"snugbatch: {self._why_standard_runs}, and fails on {uneven} of unequal length; give a "
                    "data_collator that pads them"
                ) from error
            raise
        if not isinstance(batch, Mapping):
            raise TypeError(f"snugbatch: the data_collator must return a dict, not a {type(batch).__name__}")
        return dict(batch)
