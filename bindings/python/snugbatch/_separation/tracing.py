"""Finds the cells that a model's outputs depend on, by their gradient at the token embeddings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._batch import Batch
from .isolation import is_sharded

Forward = Callable[[Any, Batch], object]

# In float16 a weak leak rounds to zero unless the gradient is large, so the largest scale that fits is used.
_SCALES = [2.0**power for power in range(12, -13, -4)]
_NOISE = 0.01


class UntraceableError(ValueError):
    """The model runs, but its gradients show neither a leak nor that there is none."""


class Tracer:
    def __init__(self, model: nn.Module, forward: Forward, sequence: str) -> None:
        self.model, self._forward, self._sequence = model, forward, sequence
        self.sharded = is_sharded(model)
        self._generator = torch.Generator().manual_seed(0)
        self._scales = list(_SCALES)

    def reached(self, batch: Batch, sources: torch.Tensor) -> torch.Tensor:
        """The other cells that the outputs at `sources` depend on. Both are masks of shape [rows, width]."""
        while True:
            gradient = self._gradient(batch, sources)
            # An overflow gives NaN even behind a mask, so it proves neither a leak nor its absence.
            others = gradient.masked_fill(sources, 0)
            if self.on_any_rank(bool((others.isfinite() & (others != 0)).any())):
                return others.isfinite() & (others != 0)
            if not self.on_any_rank(not others.isfinite().all()):
                break
            if len(self._scales) == 1:
                raise UntraceableError("has a gradient that is NaN or infinite")
            del self._scales[0]
        if sources.any() and not gradient.any():
            raise UntraceableError("passes no gradient from its outputs to its token embeddings")
        return torch.zeros_like(sources)

    def on_any_rank(self, holds: bool) -> bool:
        """The ranks of a sharded model must all run the same number of passes."""
        if not self.sharded:
            return holds
        count = torch.tensor(int(holds), device=next(self.model.parameters()).device)
        dist.all_reduce(count)
        return bool(count)

    def _gradient(self, batch: Batch, sources: torch.Tensor) -> torch.Tensor:
        """The largest magnitude in each cell's gradient: [rows, width], on the host."""
        ids = batch[self._sequence]
        probes: list[torch.Tensor] = []
        with ExitStack() as stack:
            inputs = batch._map(torch.Tensor.clone)  # A model may write to its inputs.
            if ids.is_floating_point():  # Frames are their own embeddings.
                inputs[self._sequence] = self._with_probe(ids, probes)
            else:
                for table, is_certain in self._tables(batch):
                    stack.enter_context(table.register_forward_hook(self._hook(ids, is_certain, probes)))
            outputs = self._forward(self.model, inputs)
            if not probes:
                raise UntraceableError(
                    f"looks {self._sequence} up in no nn.Embedding; name the module that embeds them in a "
                    "method get_input_embeddings()"
                )
            total = sum(self._weighted_sum(each, sources) for each in _per_cell(outputs, *ids.shape[:2]))
            del outputs
            if isinstance(total, torch.Tensor) and total.requires_grad:
                _backward(total, probes, self.model)
        largest = torch.zeros(ids.shape[:2], dtype=torch.float64, device="cpu")
        for probe in probes:
            if probe.grad is not None:
                largest = largest.maximum(probe.grad.abs().reshape(*largest.shape, -1).amax(2).cpu().double())
        return largest

    def _tables(self, batch: Batch) -> Iterator[tuple[nn.Module, bool]]:
        """The modules that may embed the tokens, and whether each is certain to."""
        declared = None
        if sum(name.endswith("input_ids") for name in batch) == 1:
            with suppress(AttributeError, NotImplementedError):
                declared = self.model.get_input_embeddings()  # type: ignore[operator]
        for part in self.model.modules():
            if part is declared or isinstance(part, nn.Embedding) or "Embedding" in type(part).__name__:
                yield part, part is declared

    def _hook(self, ids: torch.Tensor, is_certain: bool, probes: list[torch.Tensor]) -> Callable[..., Any]:
        def add_probe(_: nn.Module, given: tuple[object, ...], embedded: object) -> torch.Tensor | None:
            if not isinstance(embedded, torch.Tensor) or not embedded.is_floating_point():
                return None
            looked_up = given[0] if given and isinstance(given[0], torch.Tensor) else ids.new_empty(0)
            looked_up, cells = looked_up.to(ids.device), embedded.shape[:-1]
            if ids.ndim > 2:  # Vectors of codes are looked up all at once, or one codebook at a time.
                is_codebook = any(torch.equal(looked_up, each) for each in ids.flatten(2).unbind(2))
                is_ours = cells == looked_up.shape and (is_codebook or cells == ids.shape)
                return self._with_probe(embedded, probes) if is_ours else None
            if cells == looked_up.shape and torch.equal(looked_up.flatten(), ids.flatten()):
                transposed = False
            elif cells == looked_up.shape and torch.equal(looked_up, ids.T):
                transposed = True
            elif is_certain and cells == ids.shape:  # Such a model may first replace its image tokens.
                transposed = False
            else:
                return None
            probe = self._with_probe(embedded.new_zeros(*ids.shape, embedded.shape[-1]), probes)
            return embedded + (probe.transpose(0, 1) if transposed else probe.view_as(embedded))

        return add_probe

    def _with_probe(self, values: torch.Tensor, probes: list[torch.Tensor]) -> torch.Tensor:
        # Noise, since products of zeros would have no gradient. Padding is often embedded as zeros.
        probes.append((self._random(*values.shape) * _NOISE).to(values).requires_grad_())
        return values + probes[-1]

    def _weighted_sum(self, output: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
        # Random weights, since a plain sum is constant after a softmax or a layer norm.
        weights = self._random(output.shape[2]).clamp(-4, 4) * self._scales[0]
        return (output[sources.to(output.device)] @ weights.to(output)).sum()

    def _random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32, device="cpu")


def _per_cell(outputs: object, rows: int, width: int) -> list[torch.Tensor]:
    """The outputs that have values for each cell, as [rows, width, values]."""
    items = outputs.values() if isinstance(outputs, Mapping) else outputs
    items = items if isinstance(outputs, Mapping | tuple | list) else [outputs]
    tensors = [each for each in items if isinstance(each, torch.Tensor) and each.is_floating_point()]  # type: ignore[attr-defined]
    shaped = [each for each in tensors if each.shape[:2] == (rows, width)]
    flattened = [each for each in tensors if each.shape[:1] == (rows * width,)]
    # A pooled output of [rows, features] can have the shape [rows, width] by chance.
    found = [each for each in shaped if each.ndim > 2] or shaped or flattened
    if not found:
        raise UntraceableError(
            f"returns nothing of shape [{rows}, {width}, ...]; give forward= a function that returns outputs "
            'for each token, or use layout="padded" if the model predicts once for each row'
        )
    return [each.reshape(rows, width, -1) for each in found]


def _backward(total: torch.Tensor, probes: list[torch.Tensor], model: nn.Module) -> None:
    """Gives only the probes a gradient."""
    nodes, waiting = set(), [total.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [each for each, _ in node.next_functions]
    if not any("Checkpoint" in node.name() for node in nodes):
        torch.autograd.backward(total, inputs=probes)
        return
    # A reentrant checkpoint allows only a whole backward pass, so other gradients are set aside.
    leaves = {node.variable for node in nodes if hasattr(node, "variable")} | set(model.parameters())
    gradients = {leaf: leaf.grad for leaf in leaves - set(probes)}
    try:
        for leaf in gradients:
            leaf.grad = None
        torch.autograd.backward(total)
    finally:
        for leaf, gradient in gradients.items():
            leaf.grad = gradient
