"""What a Trainer asks of its loader, whoever makes the batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from accelerate import Accelerator

from .._batch import Batch
from .._loader import Loader

LossMean = Literal["labels", "examples"]


class TrainerLoader(Loader):
    batches_left = 0
    """In the current pass."""
    _state_for_checkpoint: dict[str, Any] | None = None

    def __iter__(self) -> Iterator[Batch]:
        self.batches_left = self.next_pass_size()
        for batch in self._adapt_all(super().__iter__()):
            self.batches_left -= 1
            yield batch

    def state_for_checkpoint(self) -> dict[str, Any]:
        """It follows a `set_weights` that a later callback makes before the checkpoint is written."""
        self._state_for_checkpoint = self.state_dict()
        return self._state_for_checkpoint

    def set_weights(self, weights: Mapping[str, float], epoch: int | None = None) -> None:
        super().set_weights(weights, epoch)
        if self._state_for_checkpoint is not None:
            self._state_for_checkpoint |= self.state_dict()

    def next(self) -> Batch:
        return self._adapt(super().next())

    def next_pass_size(self) -> int:
        """The number of batches in the next pass. It is less than `len` after a state was loaded."""
        return self._for_this_rank().next_pass_size()

    def _adapt(self, batch: Batch) -> Batch:
        """Makes the model's input of a plain loader's batch."""
        raise NotImplementedError

    def _adapt_all(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return map(self._adapt, batches)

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
