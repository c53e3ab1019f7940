"""Weights each batch's loss by its fraction of the optimizer step's labels.

Some models divide their loss by `num_items_in_batch`, and others ignore that argument. Given the batch's own
number of labels, both return the batch's mean. So do label smoothing, `compute_loss_func` and `compute_loss`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import transformers

from .._batch import Batch


@contextmanager
def swapped(owner: object, **attributes: object) -> Iterator[None]:
    """Sets attributes within a `with` block. Unlike an override, this also wraps a subclass's methods."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


@contextmanager
def batch_mean(trainer: transformers.Trainer, batch: Batch, weight: float = 1.0) -> Iterator[None]:
    """Makes the trainer's loss the mean over `batch` times `weight`, with no further scaling."""
    compute_loss, args, terms = trainer.compute_loss, trainer.args, batch.num_labels
    count = torch.full((), max(terms, 1), device=args.device)

    def scaled(loss: torch.Tensor) -> torch.Tensor:
        return (loss if terms else loss.nan_to_num()) * weight  # The mean of nothing is NaN.

    def weighted(*given: object, **named: object) -> object:
        named["num_items_in_batch"] = count if "labels" in batch else None
        result = compute_loss(*given[:3], **named)
        return (scaled(result[0]), *result[1:]) if isinstance(result, tuple) else scaled(result)

    with (
        swapped(trainer, compute_loss=weighted, current_gradient_accumulation_steps=1),
        swapped(args, average_tokens_across_devices=False),
    ):
        yield


def weighted_step(trainer: transformers.Trainer) -> Callable[..., torch.Tensor]:
    """A replacement for the trainer's `training_step`."""
    training_step: Callable[..., torch.Tensor] = trainer.training_step
    losses: list[torch.Tensor] = []  # This rank's, in the current optimizer step.

    def step(model: object, batch: Batch, labels_in_step: int) -> torch.Tensor:
        if trainer._train_loader is None:  # A subclass has a loader of its own.
            return training_step(model, batch, labels_in_step)
        ends_step = batch.ends_step
        world_size = trainer.args.world_size  # Gradients are averaged over ranks.
        with batch_mean(trainer, batch, batch.num_labels * world_size / labels_in_step):
            loss = training_step(model, batch, None)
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
