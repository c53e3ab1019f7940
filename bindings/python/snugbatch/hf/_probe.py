"""Tests that a model can train on flat or packed rows. Its configuration does not say so."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._batch import Batch
from .._corpus import Corpus
from .._loader import Loader
from .._separation import check_separation
from .._separation.tracing import UntraceableError
from . import _model

_log = logging.getLogger(__package__)
_LENGTH = 8


class Probe:
    """`adapt` makes a flat or packed batch into the model's input. `options` are the loader's."""

    def __init__(
        self,
        model: torch.nn.Module,
        device: torch.device,
        options: Mapping[str, Any],
        adapt: Callable[[Batch], Batch],
    ) -> None:
        self._model, self._device, self._options, self._adapt = model, device, options, adapt
        vocabulary = _model.setting(model, "vocab_size") or 2 * _LENGTH + 1
        ids = [each for each in range(min(vocabulary, 1000)) if each != options["pad_id"]][-2 * _LENGTH :]
        self._one, self._other = ids[::2], ids[1::2]

    def check(self, first: Batch, full_precision: bool) -> None:
        """`first` is the first batch of training, before `adapt`."""
        modes = [(part, part.training) for part in self._model.modules()]
        try:
            self._model.train()  # As in a step, and so with gradient checkpointing.
            self._check_separation(first)
            self._model.eval()
            self._check_same_as_alone(full_precision)
        finally:
            for part, training in modes:
                part.training = training

    def reads_shift_labels(self) -> bool:
        """Whether the model's loss comes from them. Both passes draw the same dropout."""
        batch = self._adapt(self._pair().to(self._device))
        ids = batch["input_ids"]
        batch["labels"] = torch.full_like(ids, -100)
        losses = []
        for labels in (ids, ids.flip(1)):  # An auxiliary loss is the same for both.
            batch["shift_labels"] = labels
            with (
                torch.no_grad(),
                torch.random.fork_rng([self._device] if self._device.type == "cuda" else []),
            ):
                losses.append(self._model(**batch.to(self._device))["loss"])
        return bool(losses[0].isfinite() and losses[0] != losses[1])

    def _check_separation(self, first: Batch) -> None:
        if first["input_ids"].shape[1] == 1:  # No room for two examples.
            first = self._pair()
        try:
            check_separation(self._model, first.to(self._device), self._forward)
        except UntraceableError as error:  # The model may well be right, and its user cannot skip the test.
            _log.warning("%s. Only its logits are compared, which can miss a small leak", error)

    def _forward(self, model: torch.nn.Module, batch: Batch) -> object:
        # Without labels, every model returns logits. A mask is no remedy that a Trainer's user can apply.
        for name in ("labels", "shift_labels", "attention_mask"):
            batch.pop(name, None)
        return model(**self._adapt(batch))

    def _pair(self) -> Batch:
        shared = {name: self._options[name] for name in ("position_offset", "position_ids", "seq_idx")}
        corpus = Corpus({"input_ids": [self._other, self._one]})
        (batch,) = Loader(corpus, batch_size=2, layout="flat", shuffle=False, world_size=1, **shared)
        return batch

    def _check_same_as_alone(self, full_precision: bool) -> None:
        """Examples that are kept apart can still be given the wrong positions."""
        alone, unrelated = (
            self._logits(Batch(input_ids=torch.tensor([row]))) for row in (self._one, self._other)
        )
        second = self._logits(self._adapt(self._pair().to(self._device)))
        exact = full_precision and all(each.element_size() >= 4 for each in self._model.parameters())
        if (second - alone).norm() > (1e-3 if exact else 0.2) * (alone - unrelated).norm():
            layout, offset = self._options["layout"], self._options["position_offset"]
            name = _model.class_name(self._model)
            raise ValueError(
                f'snugbatch: layout="{layout}" puts several examples in a row, but {name} then gives other '
                f'results than for an example alone, with position_offset={offset}; use layout="padded"'
            )

    def _logits(self, inputs: Batch) -> torch.Tensor:
        """Of the last example."""
        with torch.no_grad():
            outputs = self._model(**inputs.to(self._device))
        logits: torch.Tensor = outputs["logits"] if isinstance(outputs, dict) else outputs[0]
        return logits[0, -len(self._one) :].float()
