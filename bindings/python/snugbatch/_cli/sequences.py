"""A corpus's sequences as a loader sees them. Loaders answer the questions, so no rule is repeated here."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._corpus import Corpus
from .._loader import Loader
from .._objectives import Seq2Seq

Lengths = dict[str, NDArray[np.int64]]
"""The examples' lengths, by the name of the sequence."""

_DECODER_MASK = "decoder_attention_mask"
_CELLS_IN_A_BATCH = 1 << 20


def _inputs(corpus: Corpus) -> list[str]:
    roles = corpus.roles
    return [name for name in corpus.columns if roles[name] == "sequence"]


def _stored_lengths(corpus: Corpus, name: str) -> NDArray[np.int64]:
    """With the padding, which only a sequence leaves out. Raises ValueError for one value an example."""
    return corpus.with_roles({name: "per_token"}).lengths(name).numpy()


def _try_loader(corpus: Corpus, names: list[str], objective: Seq2Seq | None = None) -> list[str]:
    """A loader checks the masks of all examples, even if it plans only one. Returns its warnings."""
    present = [name for name in dict.fromkeys(names) if name in corpus.columns]
    loader = Loader(corpus.select(present), indices=[0], batch_size=1, world_size=1, objective=objective)
    return loader._batcher.warnings()


def _possible_target(corpus: Corpus) -> str | None:
    """The column that Seq2Seq would take, if it has several integers for each example."""
    names = [name for name, role in corpus._data.roles(True).items() if role == "labels"]
    found = []
    for name in ["labels"] if corpus.roles.get("labels") == "labels" else names:
        with suppress(ValueError):
            corpus.value_range(name)
            _stored_lengths(corpus, name)
            found.append(name)
    return found[0] if len(found) == 1 else None


def _target(corpus: Corpus) -> str | None:
    """Labels are a target if they have a decoder's mask, or if they cannot be those of the input's tokens."""
    name = _possible_target(corpus)
    if name is None or _DECODER_MASK in corpus.columns:
        return name
    try:
        _try_loader(corpus, [*_inputs(corpus), name])
    except ValueError:
        return name
    try:
        corpus.lengths(name)
    except ValueError:  # A matrix holds vectors of labels, unless it has the padding of targets.
        return name if corpus.value_range(name)[0] == -100 else None
    return None


def check_sequences(corpus: Corpus) -> str | None:
    """Raises ValueError for a mask that a loader would refuse. Returns the target of Seq2Seq, if any."""
    inputs = _inputs(corpus)
    if len(corpus) == 0 or not inputs:
        return None
    for name in inputs:
        corpus.lengths(name)
        if (mask := name.removesuffix("input_ids") + "attention_mask") in corpus.columns:
            _try_loader(corpus, [name, mask])
    if target := _target(corpus):
        _try_loader(corpus, [*inputs, target, _DECODER_MASK], Seq2Seq())
    return target


def _target_lengths(sequences: Corpus, target: str, stored: Lengths) -> NDArray[np.int64]:
    budget = max(_CELLS_IN_A_BATCH, sum(int(each.max()) + 1 for each in stored.values()))
    lengths = np.zeros(len(sequences), np.int64)
    for batch in Loader(sequences, max_tokens=budget, world_size=1, objective=Seq2Seq()):
        lengths[batch.example_ids.numpy()] = batch.lengths_of(target).numpy()
    return lengths


@dataclass(frozen=True)
class Sequences:
    corpus: Corpus
    """Only the sequences, with the masks of their padding."""
    target: str | None
    lengths: Lengths
    """Without padding."""
    padding: dict[str, int]
    """The stored pad tokens that loaders leave out, for each sequence that has any."""

    def describe(self) -> list[str]:
        lines = []
        for name, padding in self.padding.items():
            stored = padding + int(self.lengths[name].sum())
            lines.append(
                f"{name!r} is stored padded: loaders leave out {padding:,} of its {stored:,} tokens "
                f"({padding / stored:.1%})."
            )
        if self.target is None:
            return lines
        lines.append(f"{self.target!r} has lengths of its own, so it needs objective=snugbatch.Seq2Seq().")
        warnings = _try_loader(self.corpus, self.corpus.columns, Seq2Seq())
        return lines + [f"Warning: {each.removeprefix('snugbatch: ')}." for each in warnings]


def sequences_of(corpus: Corpus) -> Sequences:
    """`corpus` must have a sequence and an example."""
    inputs, target = _inputs(corpus), check_sequences(corpus)
    names = inputs if target is None else [*inputs, target]
    sequences = corpus.select(names)
    stored = {name: _stored_lengths(sequences, name) for name in names}
    lengths = {name: sequences.lengths(name).numpy() for name in inputs}
    if target is not None:
        has_masks = len(sequences.columns) > len(names)
        lengths[target] = _target_lengths(sequences, target, stored) if has_masks else stored[target]
    padding = {name: int(stored[name].sum() - lengths[name].sum()) for name in names}
    return Sequences(sequences, target, lengths, {name: count for name, count in padding.items() if count})
