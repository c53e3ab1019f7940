"""An exact test of whether a model keeps the examples of a flat or packed batch apart."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from .._batch import Batch, require_whole_examples, sequence_and_prefix
from .isolation import isolated, unwrapped
from .remedies import PADDED, base_model, explain, ids_beyond_vocabulary
from .segments import Segments
from .tracing import Forward, Tracer, UntraceableError


def check_separation(
    model: torch.nn.Module, batch: Mapping[str, Any], forward: Forward | None = None
) -> None:
    """Raises if the examples of a flat or packed batch can see each other in this model.

        check_separation(decoder, batch)
        check_separation(encoder, {**batch, "attention_mask": segment_mask(batch, causal=False)})
        check_separation(own, batch, lambda model, batch: model(batch["input_ids"], batch["cu_seq_lens_q"]))

    The gradient of an example's outputs must be exactly zero at its neighbours' token embeddings or frames.
    That takes about three forward and backward passes, so call it once. The model, its gradients, the batch
    and Torch's random state stay as they were. If no row has two examples, one is cut in two for the test. A
    padded batch passes at once.

    Args:
        model: It may be compiled, or wrapped by DDP or PEFT.
        batch: From a loader, with whatever else the model is given. Of several sequences, the first counts.
        forward: Takes the model and a batch, and returns outputs of shape [rows, width, ...], alone or in a
            tuple or dict. By default it is `model(**batch)`.

    Raises:
        ValueError: With the cause and a remedy, if examples see each other or the model cannot be tested.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"snugbatch: check_separation takes a torch.nn.Module, not a {type(model).__name__}; pass the "
            "module, and the function that calls it as forward="
        )
    if not isinstance(batch, Mapping):
        raise TypeError(f"snugbatch: check_separation takes one batch, not a {type(batch).__name__}")
    require_whole_examples(batch, "check_separation")
    sequence, prefix = sequence_and_prefix(batch)
    if _is_padded(batch, prefix):
        return
    segments, note = Segments(batch, sequence, prefix), ""
    if not segments.have_neighbours():
        batch = segments.cut_longest(batch)
        note = " (no row had two examples, so one was cut in two for the test)"
    model = unwrapped(model)
    tracer = Tracer(model, forward or _call, sequence)
    name = type(base_model(model)).__name__
    beyond = ids_beyond_vocabulary(model, batch[sequence])  # A GPU cannot be read after it has failed.
    with isolated(model):
        try:
            leak = _find_leak(tracer, batch if isinstance(batch, Batch) else Batch(batch), segments)
        except UntraceableError as error:
            raise UntraceableError(f"snugbatch: cannot test separation, since {name} {error}") from None
        except torch.OutOfMemoryError:
            raise  # Callers catch this one, to try a smaller batch.
        except Exception as error:
            if beyond:
                raise ValueError(f"snugbatch: {name} fails ({error}), and {beyond}") from error
            flat = 'use layout="flat" if it takes only one row, or else ' if segments.rows > 1 else ""
            own = "if it is not called as model(**batch), give forward=; otherwise " if not forward else ""
            raise ValueError(
                f"snugbatch: {name} fails on a batch of shape [{segments.rows}, {segments.width}] with "
                f"several examples in a row{note} ({type(error).__name__}: {error}); {own}{flat}{PADDED}"
            ) from error
    if leak is not None:
        raise ValueError(f"snugbatch: the examples of a batch see each other in {name}{note}: {leak}")


def _is_padded(batch: Mapping[str, Any], prefix: str) -> bool:
    if prefix + "cu_seq_lens_q" in batch:
        return False
    if getattr(batch.get(prefix + "attention_mask"), "ndim", None) == 2:
        return True
    raise ValueError(
        f"snugbatch: check_separation needs the batch's {prefix}input_ids and {prefix}cu_seq_lens_q, but it "
        f"has {', '.join(batch) or 'nothing'}; pass the loader's whole batch, and choose from it in forward="
    )


def _call(model: torch.nn.Module, batch: Batch) -> object:
    labels = inspect.signature(base_model(model).forward).parameters.get("labels")
    if labels is not None and labels.default is None:  # With labels, some models return only the loss.
        batch.pop("labels", None)
    return model(**batch)


def _find_leak(tracer: Tracer, batch: Batch, segments: Segments) -> str | None:
    for group in segments.groups():
        if not tracer.on_any_rank(bool(group.any())):
            continue
        rows = tracer.reached(batch, group).any(1)
        if not tracer.on_any_rank(bool(rows.any())):
            continue
        if not tracer.on_any_rank(bool(tracer.reached(batch, segments.cells([])).any())):
            return explain(tracer, batch, segments, row=int(rows.int().argmax()))
        # The gradient came from no output. While training, some routers add their own loss's gradient.
        if not tracer.model.training:
            raise UntraceableError("adds a gradient of its own in the backward pass")
        tracer.model.eval()
        return _find_leak(tracer, batch, segments)
    return None
