"""The tasks of learning.py: their data, their held-out examples and their measure of quality."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from learning_model import Transformer
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

import snugbatch


@dataclass(frozen=True)
class Task:
    corpus: snugbatch.Corpus
    is_held_out: NDArray[np.bool_]
    causal: bool
    batch_size: int
    learning_rate: float

    def loader(self, held_out: bool = False, **options: Any) -> snugbatch.Loader:  # noqa: ANN401
        return snugbatch.Loader(
            self.corpus,
            indices=np.flatnonzero(self.is_held_out == held_out),
            objective=snugbatch.CausalLM(shift=True) if self.causal else None,
            position_ids=True,
            **options,
        )

    def longest(self) -> int:
        return int(self.corpus.lengths().max())

    def model(self, seed: int) -> Transformer:
        vocabulary = self.corpus.value_range("input_ids")[1] + 1
        classes = vocabulary if self.causal else self.corpus.value_range("label")[1] + 1
        torch.manual_seed(seed)
        return Transformer(vocabulary, self.longest(), classes, self.causal)

    def labels(self, batch: snugbatch.Batch) -> torch.Tensor:
        labels: torch.Tensor = batch["shift_labels" if self.causal else "labels"]
        return labels.flatten()

    @torch.inference_mode()
    def quality(self, model: torch.nn.Module) -> float:
        """The held-out loss of a causal model, or a classifier's held-out accuracy in percent."""
        total, count = 0.0, 0
        for batch in self.loader(held_out=True, max_tokens=max(1024, self.longest())):
            total += self._score(model(batch), self.labels(batch))
            count += batch.num_labels
        return total / count

    def trivial_quality(self) -> float:
        """That of a model which knows only how common each label is."""
        held_out = self.all_labels(held_out=True)
        counts = self.all_labels().bincount(minlength=int(held_out.max()) + 1) + 1
        if self.causal:
            return float(-(counts / counts.sum()).log()[held_out].mean())
        return 100 * float((held_out == counts.argmax()).double().mean())

    def all_labels(self, held_out: bool = False) -> torch.Tensor:
        labels = self.labels(self.loader(held_out, layout="flat", batch_size=len(self.corpus)).next())
        return labels[labels >= 0]

    def _score(self, logits: torch.Tensor, labels: torch.Tensor) -> float:
        if self.causal:
            return float(cross_entropy(logits, labels, reduction="sum"))
        return 100 * int((logits.argmax(1) == labels).sum())


def classification(corpus: snugbatch.Corpus) -> Task:
    batch = as_one_batch(corpus.select(["input_ids", "label"]))
    phrases = [tuple(row[1:-1]) for row in rows_of(batch["input_ids"][0], batch)]  # Without [CLS] and [SEP].
    rows = rows_of(most_frequent(batch["input_ids"][0], 8000), batch)
    small = snugbatch.Corpus({"input_ids": rows, "label": batch["labels"]})
    return Task(small, hold_out_sentences(phrases), causal=False, batch_size=32, learning_rate=3e-3)


def language_modelling(corpus: snugbatch.Corpus) -> Task:
    batch = as_one_batch(corpus.select(["input_ids"]))
    small = snugbatch.Corpus(rows_of(most_frequent(batch["input_ids"][0], 2000), batch))
    # Neighbouring examples may be paragraphs of one article, so the held-out ones are not drawn at random.
    last_tenth = np.arange(len(corpus)) >= 0.9 * len(corpus)
    return Task(small, last_tenth, causal=True, batch_size=8, learning_rate=5e-3)


def as_one_batch(corpus: snugbatch.Corpus) -> snugbatch.Batch:
    return snugbatch.Loader(corpus, layout="flat", batch_size=len(corpus), shuffle=False).next()


def rows_of(ids: torch.Tensor, batch: snugbatch.Batch) -> list[list[int]]:
    return [row.tolist() for row in ids.split_with_sizes(batch.lengths.tolist())]


def most_frequent(ids: torch.Tensor, vocabulary: int) -> torch.Tensor:
    """Numbers the ids by frequency. The rare ones all become the last id."""
    ranks = ids.bincount().argsort(descending=True, stable=True).argsort()
    return ranks[ids].clamp(max=vocabulary - 1)


def hold_out_sentences(phrases: Sequence[tuple[int, ...]]) -> NDArray[np.bool_]:
    """Holds out a fifth of the sentences, with the phrases that occur in no other sentence.

    A sentence is a phrase that is part of no longer one. So no held-out phrase is part of a training phrase.
    """
    known = set(phrases)
    seen: set[tuple[int, ...]] = set()
    trained: set[tuple[int, ...]] = set()
    draw = np.random.default_rng(0)
    for phrase in sorted(phrases, key=len, reverse=True):
        if phrase not in seen:
            parts = known.intersection(phrase[a:b] for a, b in combinations(range(len(phrase) + 1), 2))
            seen |= parts
            if draw.random() >= 0.2:
                trained |= parts
    return np.array([phrase not in trained for phrase in phrases])
