"""Says why examples see each other. A remedy is named only after it has been tried on the model."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from .._batch import Batch, segment_mask
from .segments import Segments
from .tracing import Tracer

PADDED = 'use layout="padded"'


def base_model(model: torch.nn.Module) -> Any:  # noqa: ANN401
    """The model inside FSDP and PEFT, which has the name and the arguments that its user knows."""
    inner: Any = getattr(model, "_fsdp_wrapped_module", model)
    return inner.get_base_model() if hasattr(inner, "get_base_model") else inner


def explain(tracer: Tracer, batch: Batch, segments: Segments, row: int) -> str:
    """The cause and a remedy, when other examples see a cell of this row."""
    if tracer.sharded:  # More passes would need every rank to make the same choices.
        return f"it does not keep to their boundaries; {PADDED}"
    examples = [each for each in segments.all if each.is_example]
    other_rows = segments.cells([each for each in examples if each.row != row])
    if other_rows.any() and tracer.reached(batch, other_rows)[row].any():
        return (
            "it mixes different rows, as it would in any layout; see that each layer takes "
            "[rows, width, ...], as with batch_first=True"
        )
    for changes, explanation in _candidates(tracer, batch, segments):
        changed = batch.copy()
        changed.update(changes)
        if _stay_apart(tracer, changed, segments):
            return explanation
    if _forward_leaves_out_arguments(tracer, batch, segments):
        return "forward= must give it the batch's position_ids, and use_cache=False"
    return f"a layer, such as a convolution, a recurrence or attention, ignores their boundaries; {PADDED}"


def _stay_apart(tracer: Tracer, batch: Batch, segments: Segments) -> bool:
    with suppress(Exception):  # What the model refuses is no remedy.
        return not any(tracer.reached(batch, group).any() for group in segments.groups() if group.any())
    return False


def _forward_leaves_out_arguments(tracer: Tracer, batch: Batch, segments: Segments) -> bool:
    """A function that names the model's inputs ignores what a remedy adds to the batch."""
    positions = batch.get(segments.prefix + "position_ids")

    def add(_: object, args: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:  # noqa: ANN401
        # A copy, since a model may change its inputs.
        return args, named | {"position_ids": copy.deepcopy(positions), "use_cache": False}

    with tracer.model.register_forward_pre_hook(add, with_kwargs=True):
        return _stay_apart(tracer, batch, segments)


def ids_beyond_vocabulary(model: torch.nn.Module, ids: torch.Tensor) -> str | None:
    """A cause of failure that no layout mends. Some models take such ids, so it is no error in itself."""
    config = getattr(base_model(model), "config", None)
    size = getattr(config, "vocab_size", None)
    if not isinstance(size, int) or ids.is_floating_point() or (greatest := int(ids.max())) < size:
        return None
    return f"the batch has the id {greatest}, but its vocab_size is {size}; use the model's own tokenizer"


def _candidates(tracer: Tracer, batch: Batch, segments: Segments) -> Iterator[tuple[dict[str, Any], str]]:
    model, prefix = base_model(tracer.model), segments.prefix
    ids, config = batch[segments.sequence], getattr(model, "config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config  # type: ignore[union-attr]
    no_cache = {"use_cache": False} if hasattr(config, "use_cache") else {}
    if no_cache and batch.get("use_cache") is not False:
        advice = "pass use_cache=False, which objective=snugbatch.CausalLM() adds to the batch"
        yield no_cache, f"with a cache, it does not tell them apart by their position_ids; {advice}"
    also = " and pass use_cache=False" if no_cache and "use_cache" not in batch else ""
    if prefix + "seq_idx" not in batch:
        changes = {prefix + "seq_idx": segments.numbers().to(ids.device)} | no_cache
        yield changes, f"a layer needs seq_idx to tell them apart; give the loader seq_idx=True{also}"

    # With a mask, transformers' models would lose a sliding window, or count positions along the whole row.
    if config is not None:
        windows = ("sliding_window", "local_attention", "window_size", "attention_chunk_size")
        takes_positions = "position_ids" in inspect.signature(model.forward).parameters
        if any(getattr(config, name, None) for name in windows) or not takes_positions:
            return
    causal = _is_causal(tracer, batch, segments)
    dtype = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
    mask = segment_mask(batch, causal, dtype, segments.sequence)
    arguments = f"batch, causal={causal}" + ("" if dtype == torch.float32 else f", dtype={dtype}")
    advice = f"pass {prefix}attention_mask=snugbatch.segment_mask({arguments})"
    yield {prefix + "attention_mask": mask}, f"its attention spans the whole row; {advice}"


def _is_causal(tracer: Tracer, batch: Batch, segments: Segments) -> bool:
    """Whether the first half of the longest example is blind to what follows it."""
    row, start, end, _ = max(segments.all, key=lambda each: (each.is_example, each.end - each.start))
    middle = (start + end + 1) // 2
    sources = segments.cells([])
    sources[row, start:middle] = True
    return not tracer.reached(batch, sources)[row, middle:].any()
