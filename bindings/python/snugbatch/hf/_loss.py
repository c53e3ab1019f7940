"""Weights each batch's loss by its fraction of the optimizer step's terms, which are labels or examples.

Some models divide their loss by `num_items_in_batch`, and others ignore that argument. Given the batch's own
number of terms, both return the batch's mean. So do label smoothing, `compute_loss_func` and `compute_loss`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers

from .._batch import Batch
from . import _gather, _model, _trainers
from ._hooks import swapped


def _shifting(smoother: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """transformers shifts smoothed labels only for the class names that it lists, and not when generating."""

    def smooth(outputs: object, labels: torch.Tensor, **named: object) -> torch.Tensor:
        return smoother(outputs, labels, **named | {"shift_labels": True})

    return smooth


@contextmanager
def _metrics_by_pairs(trainer: transformers.Trainer, batch: Batch) -> Iterator[None]:
    """TRL logs the plain mean of its batches' metrics, so each is entered once for each pair of all ranks."""
    before = {
        (mode, name): len(each) for mode, kept in trainer._metrics.items() for name, each in kept.items()
    }
    yield
    own = torch.tensor(max(batch.num_examples, 1), device=trainer.args.device)
    pairs = int(trainer.accelerator.reduce(own, "sum"))
    for mode, kept in trainer._metrics.items():
        for name, values in kept.items():
            values += values[before.get((mode, name), 0) :] * (pairs - 1)


@contextmanager
def batch_mean(
    trainer: transformers.Trainer, batch: Batch, terms: int, weight: float = 1.0
) -> Iterator[list[bool]]:
    """Makes the trainer's loss the mean of `terms` terms times `weight`, with no further scaling.

    Yields a list that gets an entry for each loss that was weighted.
    """
    compute_loss, args, accelerator = trainer.compute_loss, trainer.args, trainer.accelerator
    count = torch.full((), max(terms, 1), device=args.device)
    calls: list[bool] = []
    if _trainers.replaces_loss(trainer):
        counted = any(name in batch for name in ("labels", *_trainers.label_names(trainer)))
    else:  # Given a count of examples, a model would divide its sum over tokens by it. So it gets no count.
        counted = "labels" in batch and _trainers.loss_mean(trainer) != "examples"
    if _trainers.sums_loss(trainer):
        weight /= max(terms, 1)

    def scaled(loss: torch.Tensor) -> torch.Tensor:
        return (loss if terms else loss.nan_to_num()) * weight  # The mean of nothing is NaN.

    def weighted(*given: object, **named: object) -> object:
        calls.append(True)
        named["num_items_in_batch"] = count if counted else None
        with ExitStack() as stack:
            if args.world_size > 1:
                stack.enter_context(swapped(accelerator, gather=_gather.of_any_size(accelerator.gather)))
            if _trainers.trl_name(trainer) in ("DPOTrainer", "RewardTrainer"):
                stack.enter_context(_metrics_by_pairs(trainer, batch))
            result = compute_loss(*given[:3], **named)
        return (scaled(result[0]), *result[1:]) if isinstance(result, tuple) else scaled(result)

    changes: dict[str, Any] = {"compute_loss": weighted, "current_gradient_accumulation_steps": 1}
    if trainer.label_smoother is not None and _model.predicts_next_token(trainer.model):
        changes["label_smoother"] = _shifting(trainer.label_smoother)
    with swapped(trainer, **changes), swapped(args, average_tokens_across_devices=False):
        yield calls


def _blame_missing_labels(trainer: transformers.Trainer, batch: Batch, error: ValueError) -> None:
    """Only once a step has failed, since a model or a subclass may need no labels, or make its own."""
    names = _trainers.label_names(trainer)
    lacks_labels = names and "input_ids" in batch and batch.keys().isdisjoint(names)
    if not lacks_labels or _trainers.replaces_loss(trainer) or _trainers.trl_name(trainer):
        return
    kind = "SpanCorruption" if _model.is_seq2seq_lm(trainer.model) else "MaskedLM or CausalLM"
    raise ValueError(
        f"snugbatch: {_model.class_name(trainer.model)} has no loss, since the batch has no "
        f"{' or '.join(names)}; add that to the data, or to learn from the tokens alone, give loader_options "
        f"the objective {kind}"
    ) from error


def weighted_step(trainer: transformers.Trainer) -> Callable[..., torch.Tensor]:
    """A replacement for the trainer's `training_step`."""
    training_step: Callable[..., torch.Tensor] = trainer.training_step
    losses: list[torch.Tensor] = []  # This rank's, in the current optimizer step.

    def step(model: object, batch: Batch, terms_in_step: int) -> torch.Tensor:
        if trainer._train_loader is None:  # A subclass has a loader of its own.
            return training_step(model, batch, terms_in_step)
        ends_step, terms = batch.ends_step, trainer._train_loader.terms(batch)
        world_size = trainer.args.world_size  # Gradients are averaged over ranks.
        # A sum stays one, as in one big batch.
        divisor = 1 if _trainers.sums_loss(trainer) else terms_in_step
        with batch_mean(trainer, batch, terms, terms * world_size / divisor) as calls:
            try:
                loss = training_step(model, batch, None)
            except ValueError as error:
                _blame_missing_labels(trainer, batch, error)
                raise
        if not calls:
            raise RuntimeError(
                f"snugbatch: {type(trainer).__name__}.training_step did not call compute_loss, so its loss "
                "cannot be weighted; compute the loss in compute_loss"
            )
        if world_size == 1:
            return loss
        # The Trainer reports `train_loss` from one rank alone, so each rank returns the mean of all ranks.
        losses.append(loss)
        if not ends_step:
            return torch.zeros_like(loss)
        mean: torch.Tensor = trainer.accelerator.reduce(sum(losses), "mean")
        losses.clear()
        return mean

    return step
