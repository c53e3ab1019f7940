"""Runs the Trainer's own evaluation loop on batches of any size and order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import recursively_apply
from numpy.typing import NDArray
from transformers import EvalPrediction
from transformers.trainer_utils import PredictionOutput

from .._batch import Batch
from ._base_loader import TrainerLoader
from ._gather import gather_rows
from ._hooks import swapped
from ._loss import batch_mean


def _is_array(item: object) -> bool:
    return isinstance(item, np.ndarray)


class Predictions(PredictionOutput):  # type: ignore[misc]
    """transformers' three fields, and each row's example and where in that example the row begins."""

    example_ids: NDArray[np.int64]
    starts: NDArray[np.int64]


class Evaluation:
    """Weights each batch's loss by its number of terms, and puts the results back in input order."""

    def __init__(self, trainer: transformers.Trainer, loader: TrainerLoader) -> None:
        self._trainer, self._loader = trainer, loader
        self._prediction_step, self._compute_metrics = trainer.prediction_step, trainer.compute_metrics
        self._losses: list[tuple[torch.Tensor, int]] = []
        self._origins: list[torch.Tensor] = []  # Each row's example and start, for each step of all ranks.
        self._example_losses: list[torch.Tensor] = []
        self._rows = 0  # In this rank's batch.
        self._counts: list[int] = []  # Each rank's examples in this step.

    def run(self, loop: Callable[[], Any], metric_key_prefix: str) -> Any:  # noqa: ANN401
        trainer = self._trainer
        metrics = None if self._compute_metrics is None else self._metrics
        with swapped(
            trainer, prediction_step=self._step, gather_function=self._gather, compute_metrics=metrics
        ):
            output = loop()
        if self._losses:
            total = torch.stack([loss.float() * terms for loss, terms in self._losses]).sum()
            own = torch.stack([total, total.new_tensor(sum(terms for _, terms in self._losses))])
            total, terms = trainer.accelerator.reduce(own, "sum")
            output.metrics[f"{metric_key_prefix}_loss"] = (total / terms).item()
        return output._replace(
            predictions=self._in_order(output.predictions), label_ids=self._in_order(output.label_ids)
        )

    def _step(self, model: object, batch: Batch, *given: object, **named: object) -> tuple[None, Any, Any]:
        args, terms = self._trainer.args, self._loader.terms(batch)
        examples = batch.num_examples
        self._rows = self._loader.rows(batch)
        with batch_mean(self._trainer, batch, terms):
            loss, logits, labels = self._prediction_step(model, batch, *given, **named)
        if loss is not None:
            self._losses.append((loss if terms else torch.zeros_like(loss), terms))
        if logits is not None or labels is not None or args.include_for_metrics:
            self._counts = [examples]
            if args.world_size > 1:
                count = torch.full((1,), examples, device=args.device)
                self._counts = self._trainer.accelerator.gather(count).tolist()
            origins = torch.stack([batch.example_ids, batch.starts], 1)
            self._origins.append(self._gather(origins[: self._rows].to(args.device)))
            if loss is not None and "loss" in args.include_for_metrics:
                self._example_losses.append(self._gather(loss.repeat(self._rows)))
        return None, logits, labels  # No loss, since the loop would give every batch the same weight.

    def _gather(self, results: object) -> Any:  # noqa: ANN401
        return recursively_apply(self._gather_rows, results)

    def _gather_rows(self, rows: torch.Tensor) -> torch.Tensor:
        if rows.ndim == 0:  # Such as a router's loss. Each example gets its batch's value.
            rows = rows.repeat(self._rows)
        if len(rows) != self._rows:
            raise ValueError(
                f"snugbatch: an output of shape {tuple(rows.shape)} has no row for each of {self._rows} "
                "examples, so it cannot be put in input order; name it in ignore_keys"
            )
        if len(self._counts) == 1:
            return rows[: self._counts[0]]
        return gather_rows(self._trainer.accelerator.gather, rows, self._counts)

    def _all_origins(self) -> NDArray[np.int64]:
        return torch.cat(self._origins).numpy(force=True) if self._origins else np.zeros((0, 2), np.int64)

    def _order(self) -> NDArray[np.intp]:
        example_ids, starts = self._all_origins().T
        return np.lexsort((starts, example_ids))

    def with_origins(self, ordered: Any) -> Any:  # noqa: ANN401
        ordered.example_ids, ordered.starts = self._all_origins()[self._order()].T.copy()
        return ordered

    def _in_order(self, results: Any) -> Any:  # noqa: ANN401
        if results is None:
            return None
        order = self._order()

        def take(nested: object, rows: object) -> object:
            return recursively_apply(lambda array: array[rows], nested, test_type=_is_array)

        if self._trainer.args.eval_do_concat_batches:
            return take(results, order)
        # `results` is a list of batches, whose examples are not consecutive. Return one example a batch.
        steps = zip(results, self._origins, strict=True)
        examples = [take(batch, slice(row, row + 1)) for batch, ids in steps for row in range(len(ids))]
        return [examples[index] for index in order]

    def _metrics(self, found: EvalPrediction, **_: object) -> Any:  # noqa: ANN401
        args = self._trainer.args
        if args.batch_eval_metrics:
            latest = self._example_losses[-1] if self._example_losses else None
            found = EvalPrediction(found.predictions, found.label_ids, found.inputs, latest)
            found.example_ids, found.starts = self._origins[-1].numpy(force=True).T.copy()
            return self._compute_metrics(found, compute_result=self._loader.batches_left == 0)
        losses: Any = [each.float().numpy(force=True) for each in self._example_losses] or None
        if losses and args.eval_do_concat_batches:
            losses = np.concatenate(losses)
        parts = (found.predictions, found.label_ids, found.inputs, losses)
        return self._compute_metrics(self.with_origins(EvalPrediction(*map(self._in_order, parts))))
