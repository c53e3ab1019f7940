"""Counts the terms of the loss in a batch that the user's collator made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import transformers

from . import _model, _trainers


def _ask(reason: str) -> NoReturn:
    raise ValueError(
        f"snugbatch: cannot tell how to weight batches of unequal size, since {reason}; give the trainer "
        'loss_mean="labels" if the loss is a mean over the labels that are not -100, or '
        'loss_mean="examples" if it is a mean over examples or pairs'
    )


def count_labels(batch: Mapping[str, Any], shifted: bool, name: str = "labels") -> int:
    """`shifted` says that a row's first label is not predicted."""
    if "shift_labels" in batch:
        return int((batch["shift_labels"] != -100).sum())
    labels = batch[name]
    return int(((labels[..., 1:] if shifted else labels) != -100).sum())


@dataclass(frozen=True)
class Terms:
    """Holds no model, so that it can be sent to a worker."""

    mean: str | None
    own_loss: bool
    shifted: bool
    has_targets: bool
    label_names: tuple[str, ...]

    @classmethod
    def of(cls, trainer: transformers.Trainer) -> "Terms":
        model = trainer.model
        shifted = _model.predicts_next_token(model) and not _model.has_virtual_tokens(model)
        own_loss, names = _trainers.has_own_loss(trainer), _trainers.label_names(trainer)
        return cls(_trainers.loss_mean(trainer), own_loss, shifted, _model.is_seq2seq_lm(model), names)

    def _label_name(self, batch: Mapping[str, Any]) -> str:
        found = {name: batch[name] for name in self.label_names if isinstance(batch.get(name), torch.Tensor)}
        if "labels" in batch or not found:
            return "labels"
        if len(found) == 1:
            return next(iter(found))
        if any(
            each.ndim > 1 and each.shape[1] > 1 and not each.is_floating_point() for each in found.values()
        ):
            raise ValueError(
                f"snugbatch: cannot tell which of {', '.join(found)} the loss is a mean over; name that one "
                '"labels", or give the trainer loss_mean="examples" if the loss is a mean over examples'
            )
        return "labels"

    def count(self, batch: Mapping[str, Any]) -> int | None:
        """The labels that count, or None if there is one term for each example."""
        if self.mean == "examples":
            return None
        name = self._label_name(batch)
        labels, ids = batch.get(name), batch.get("input_ids")
        if not isinstance(labels, torch.Tensor) or labels.is_floating_point():
            if self.mean == "labels":
                raise ValueError('snugbatch: loss_mean="labels", but the collator gives no integer labels')
            if labels is None and self.own_loss and self.shifted:
                _ask("the trainer has its own compute_loss, and the batch has no labels")
            return None
        per_token = isinstance(ids, torch.Tensor) and labels.shape == ids.shape
        if self.mean is None and labels.ndim > 1:
            if self.own_loss:
                _ask("the trainer has its own compute_loss")
            if not (per_token or self.has_targets or labels.shape[1:] == (1,)):
                _ask("the labels are neither one for each token nor one for each example")
        return count_labels(batch, self.shifted and labels.ndim > 1, name)
