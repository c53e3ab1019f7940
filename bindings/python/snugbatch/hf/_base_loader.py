"""What a Trainer asks of its loader, whoever makes the batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from accelerate import Accelerator

from .._batch import Batch
from .._loader import Loader


class TrainerLoader(Loader):
    batches_left = 0
    """In the current pass."""
    checkpoint_state: dict[str, Any] | None = None
    """What the next checkpoint will hold. Only the loader that `train` runs on has one."""

    def __iter__(self) -> Iterator[Batch]:
        self.batches_left = self.next_pass_size()
        for batch in self._adapt_all(super().__iter__()):
            self.batches_left -= 1
            yield batch

    def set_weights(self, weights: Mapping[str, float], epoch: int | None = None) -> None:
        if self.checkpoint_state is None:
            raise ValueError(
                "snugbatch: train() has not begun with this loader, and may make another of its own; "
                "call set_weights on the train_dataloader that a TrainerCallback gets, as in on_train_begin"
            )
        super().set_weights(weights, epoch)
        self.checkpoint_state |= self.state_dict()  # A callback may call this just before a checkpoint.

    def next_pass_size(self) -> int:
        """The number of batches in the next pass. It is less than `len` after a state was loaded."""
        return self._for_this_rank().next_pass_size()

    def _adapt_all(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Makes the model's inputs of a plain loader's batches."""
        raise NotImplementedError

    def describe(self) -> str:
        """The report, for a log."""
        return str(self.report())

    def has_no_label(self) -> bool:
        """Whether it is certain that no example has a term in the loss."""
        raise NotImplementedError

    def rows(self, batch: Batch) -> int:
        """The examples that the model sees in a padded batch, fillers included."""
        raise NotImplementedError

    def real_tokens(self, batch: Batch) -> torch.Tensor:
        """In the model's main input."""
        raise NotImplementedError

    def terms(self, batch: Batch) -> int:
        """How many labels or examples the batch's loss is the mean of."""
        raise NotImplementedError

    def terms_in_step(self, batches: Sequence[Batch], accelerator: Accelerator) -> int:
        """The sum of `terms` over all ranks. `batches` are this rank's part of an optimizer step."""
        own = torch.tensor(sum(map(self.terms, batches)), device=accelerator.device)
        return int(accelerator.reduce(own, "sum"))

    def check_model(self, model: torch.nn.Module, device: torch.device, full_precision: bool) -> None:
        """Tests the model on the first batch that was handed out, if the layout calls for it."""
