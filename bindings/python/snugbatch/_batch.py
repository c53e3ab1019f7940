from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import _core
from ._columns import array_at
from ._place import Device, dtype_number, place_for
from ._way_back import unpad

_ATTRIBUTES = (
    "example_ids",
    "starts",
    "all_lengths",
    "host_lengths",
    "segments",
    "num_examples",
    "num_tokens",
    "num_labels",
    "labels_in_step",
    "examples_in_step",
    "ends_step",
)


class Batch(dict[str, Any]):
    """A dict of tensors under transformers' names, `input_ids` first, so that `model(**batch)` works.

    The tensors are yours: they stay valid while held, and their values may be changed in place. Clone one
    before you resize it, since small batches lie side by side. A flat or packed batch also holds the integers
    `max_length_q` and `max_length_k`, and under `CausalLM`, `use_cache=False`. No attribute waits for the
    GPU. A batch that was built from a dict has none of them.
    """

    __slots__ = ("_offsets", "_source")
    _source: _core.Source | dict[str, Any]
    _offsets: tuple[object, dict[str, torch.Tensor]]  # Of `unpad`, and the `_source` that they belong to.

    def _attribute(self, name: str) -> Any:  # noqa: ANN401
        if not hasattr(self, "_source"):
            raise AttributeError(f"snugbatch: this Batch has no {name}, since it was built from a dict")
        if not isinstance(self._source, dict):
            return getattr(self._source, name)
        if name not in self._source:
            raise AttributeError(f"snugbatch: this Batch has no {name}, since an earlier release pickled it")
        return self._source[name]

    @property
    def example_ids(self) -> torch.Tensor:
        """Each example's number in the corpus: int64. Fillers come last, as -1."""
        return self._attribute("example_ids")  # type: ignore[no-any-return]

    @property
    def starts(self) -> torch.Tensor:
        """Where in its example each row or segment begins, in tokens of the first sequence: int64."""
        starts = self._attribute("starts")
        return torch.zeros_like(self.example_ids) if starts is None else starts

    @property
    def lengths(self) -> torch.Tensor:
        """Each example's tokens in the first sequence: int64, 0 for fillers. See `host_lengths`."""
        if host := self._host_lengths():
            return self.lengths_of(next(iter(host)))
        return self._attribute("lengths")  # type: ignore[no-any-return]

    def _host_lengths(self) -> dict[str, list[int]] | None:
        source = getattr(self, "_source", {})
        return source.get("host_lengths") if isinstance(source, dict) else source.host_lengths

    def lengths_of(self, sequence: str) -> torch.Tensor:
        """As `lengths`, for a sequence such as "rejected_input_ids", or "labels" under `Seq2Seq`."""
        lengths, host = self._lengths_beside_tensors(sequence), self._host_lengths()
        return torch.tensor(host[sequence], dtype=torch.int64, device="cpu") if host else lengths

    def _lengths_beside_tensors(self, sequence: str) -> torch.Tensor:
        lengths: dict[str, torch.Tensor] = self._attribute("all_lengths")
        if sequence not in lengths:
            raise KeyError(f"snugbatch: {sequence!r} is not a sequence; the batch has {', '.join(lengths)}")
        return lengths[sequence]

    @property
    def num_examples(self) -> int:
        """Without fillers. Each part of a split example counts."""
        return int(self._attribute("num_examples"))

    @property
    def num_tokens(self) -> int:
        """Real tokens, over all sequences."""
        return int(self._attribute("num_tokens"))

    @property
    def num_labels(self) -> int:
        """Terms in this batch's loss."""
        return int(self._attribute("num_labels"))

    @property
    def labels_in_step(self) -> int:
        """Terms in the optimizer step, over all ranks and accumulated batches."""
        return int(self._attribute("labels_in_step"))

    @property
    def examples_in_step(self) -> int:
        """The sum of `num_examples` over that step: the divisor of a loss with a term for each example."""
        return int(self._attribute("examples_in_step"))

    @property
    def ends_step(self) -> bool:
        """Whether the optimizer steps after this batch."""
        return bool(self._attribute("ends_step"))

    def unpad(self, tensor: torch.Tensor, sequence: str | None = None) -> torch.Tensor:
        """Takes an output of shape [rows, width, ...], and returns its entries for real tokens.

        The result is a jagged nested tensor, with a row for each of the first `num_examples` of
        `example_ids`. It takes any dtype, carries gradients, and never waits. If there are several sequences,
        name the tensor's.
        """
        require_whole_examples(self, "unpad")
        segments = self._attribute("segments")
        if not sequence and len(segments) > 1:
            raise ValueError(
                "snugbatch: unpad needs the name of the output's sequence, since there are several: "
                + ", ".join(segments)
            )
        sequence = sequence or next(iter(segments))
        lengths = self._lengths_beside_tensors(sequence)
        # Torch combines two jagged tensors only if they share one tensor of offsets.
        if not hasattr(self, "_offsets") or self._offsets[0] is not self._source:
            self._offsets = self._source, {}
        offsets = self._offsets[1]
        if sequence not in offsets:
            with torch.inference_mode(False):
                offsets[sequence] = lengths.new_empty(self.num_examples + 1)
        return unpad(segments[sequence] | {"lengths": lengths}, tensor, offsets[sequence])

    def to(self, device: Device, non_blocking: bool = False) -> "Batch":
        """A batch with the same attributes, and its tensors on `device`."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"snugbatch: a batch moves to a device; {device} would spoil its ids")
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A batch with the same attributes, and its host tensors in page-locked memory."""
        return self._map(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)

    def copy(self) -> "Batch":
        """A batch with the same tensors and attributes."""
        return self._map(lambda tensor: tensor)

    def _attributes(self) -> dict[str, Any] | None:
        source = getattr(self, "_source", None)
        if source is None or isinstance(source, dict):
            return source
        return {name: getattr(source, name) for name in _ATTRIBUTES}

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        def changed(items: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: change(item) if isinstance(item, torch.Tensor) else item for name, item in items.items()
            }

        batch = Batch(changed(self))
        if attributes := self._attributes():
            lengths = changed(attributes["all_lengths"])
            batch._source = changed(attributes) | {
                "all_lengths": lengths,
                "lengths": next(iter(lengths.values())),
            }
            if "segments" in attributes:
                batch._source["segments"] = {
                    name: changed(each) for name, each in attributes["segments"].items()
                }
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        alone = self._map(torch.Tensor.clone)  # Or the storage that it shares with its neighbours goes too.
        return Batch, (dict(alone),), getattr(alone, "_source", None)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Release 0.1 pickled only the first sequence's lengths.
        self._source = {"all_lengths": {next(iter(self), ""): attributes["lengths"]}} | attributes


torch.serialization.add_safe_globals([Batch])


def segments_of(batch: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Where each sequence's tokens are. Empty for a batch that was built from a dict."""
    source = getattr(batch, "_source", {})
    return source.get("segments", {}) if isinstance(source, dict) else source.segments  # type: ignore[no-any-return]


def require_whole_examples(batch: Mapping[str, Any], function: str) -> None:
    is_shared = any(each["context_size"] > 1 for each in segments_of(batch).values())
    if is_shared or any(name.endswith("cu_seq_lens_q_padded") for name in batch):
        raise ValueError(
            f"snugbatch: {function} needs whole examples, but with context_size this rank has a part of each"
        )


def sequence_and_prefix(batch: Mapping[str, Any], sequence: str | None = None) -> tuple[str, str]:
    """A sequence's name, by default the first's, and what the names of its other tensors start with."""
    # A batch starts with its first sequence, but a dict that was made of it may not.
    usual = (name for name in batch if name.endswith("input_ids") and name != "decoder_input_ids")
    sequence = sequence or next(
        filter(batch.__contains__, (*segments_of(batch), *usual, *batch)), "input_ids"
    )
    if sequence not in batch:
        raise KeyError(f"snugbatch: the batch has no {sequence!r}; it has {', '.join(batch)}")
    if sequence.endswith("input_ids"):
        return sequence, sequence.removesuffix("input_ids")
    # A declared sequence has a prefix only beside another.
    prefixed = any(f"{sequence}_{name}" in batch for name in ("cu_seq_lens_q", "attention_mask"))
    return sequence, f"{sequence}_" if prefixed else ""


def segment_mask(
    batch: Mapping[str, Any], causal: bool, dtype: torch.dtype = torch.float32, sequence: str | None = None
) -> torch.Tensor:
    """A mask of shape [rows, 1, width, width] that keeps the examples of a flat or packed batch apart.

    Pass it to an encoder as `attention_mask`. Without it, or varlen attention, examples see each other.

    Args:
        batch: Holds the sequence and its `cu_seq_lens_q`.
        causal: Whether later tokens are hidden too.
        dtype: If floating, the mask is 0 where a query may see a key, and the lowest value elsewhere. With
            `torch.bool` it is true where a query may see a key.
        sequence: Its name, such as "chosen_input_ids". The first by default.
    """
    require_whole_examples(batch, "segment_mask")
    sequence, prefix = sequence_and_prefix(batch, sequence)
    bounds_name = prefix + "cu_seq_lens_q"
    if bounds_name not in batch:
        raise ValueError(
            "snugbatch: segment_mask is for flat and packed batches; a padded one has its attention_mask"
        )
    rows, width = batch[sequence].shape[:2]
    place = place_for(batch[sequence].device)
    bounds = array_at(batch[bounds_name].to(torch.int32).flatten(), place, bounds_name)
    return _core.segment_mask(bounds, rows, width, bool(causal), dtype_number(dtype, "segment_mask"), place)
