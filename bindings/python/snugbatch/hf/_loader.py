"""The loader that a Trainer runs on: its batches are ready for one model."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
import transformers

from .._batch import Batch, segment_mask
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import CausalLM, Seq2Seq
from . import _model
from ._probe import Probe

_VARLEN_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


class ModelLoader(Loader):
    def __init__(self, corpus: Corpus, model: transformers.PreTrainedModel, options: dict[str, Any]) -> None:
        super().__init__(corpus, **options)
        self._model = model
        self._objective = self._options["objective"]
        self._has_token_labels = "labels" in self._batcher.per_token_outputs()
        self.padded = self._options["layout"] == "padded"
        self._causal = _model.attends_causally(model)
        self._varlen = "flash" in (_model.setting(model, "_attn_implementation") or "")
        self._unchecked = not self.padded
        self._first_batch: Batch | None = None
        self.batches_left = 0
        """In the current pass."""
        if not self.padded:
            self._refuse_unsuitable_model()
        self._limits = _model.position_limits(model)
        for sequence, limit in self._limits.items():
            if sequence == "input_ids" or isinstance(self._objective, Seq2Seq):
                self._refuse_overlong(sequence, limit)

    def __iter__(self) -> Iterator[Batch]:
        self.batches_left = self.next_pass_size()
        for batch in super().__iter__():
            self.batches_left -= 1
            yield self._adapt(batch)

    def next(self) -> Batch:
        return self._adapt(super().next())

    def next_pass_size(self) -> int:
        """The number of batches in the next pass. It is less than `len` after a state was loaded."""
        return self._for_this_rank().next_pass_size()

    def _adapt(self, batch: Batch) -> Batch:
        for name, item in batch.items():
            if isinstance(item, torch.Tensor) and item.dtype == torch.float64:
                batch[name] = item.to(torch.get_default_dtype())  # As collators treat Python's floats.
        if not self.padded:
            limit = self._limits.get("input_ids")
            if limit and "position_ids" in batch and batch["input_ids"].shape[1] > limit:
                # Every example fits, but the padded tail of a row this wide may not.
                batch["position_ids"].clamp_(max=self._options["position_offset"] + limit - 1)
            if self._unchecked and self._first_batch is None:
                self._first_batch = batch.copy()
            return self._separate_examples(batch)
        self._drop_fillers_with_a_loss(batch)
        if isinstance(self._objective, CausalLM):
            if "shift_labels" in batch and not self._objective.shift:
                # Left padding. Label smoothing, `generate` and some models know nothing of `shift_labels`.
                batch["labels"] = torch.nn.functional.pad(batch.pop("shift_labels"), (1, -1), value=-100)
        elif isinstance(self._objective, Seq2Seq) and "decoder_input_ids" not in batch:
            # The model could shift its labels, but label smoothing and `compute_loss_func` withhold them.
            shift = getattr(self._model, "prepare_decoder_input_ids_from_labels", None)
            if shift is not None:
                labels = batch["labels"].clone()
                labels[batch.num_examples :, 0] = self._options["pad_id"] + 1  # mBART needs a token a row.
                batch["decoder_input_ids"] = shift(labels=labels)
        return batch

    def _drop_fillers_with_a_loss(self, batch: Batch) -> None:
        examples = batch.num_examples
        if len(batch["input_ids"]) == examples:
            return
        labels = batch.get("labels")
        are_classes = (
            labels is not None
            and labels.dtype == torch.int64
            and (self._has_token_labels or labels[0].numel() == 1)
        )
        if not are_classes:  # No loss would ignore a filler row's label.
            for name, item in batch.items():
                batch[name] = item[: max(examples, 1)] if isinstance(item, torch.Tensor) else item

    def _separate_examples(self, batch: Batch) -> Batch:
        if self._causal:
            batch["use_cache"] = False
        elif not self._varlen:
            weights = next(each for each in self._model.parameters() if each.is_floating_point())
            batch["attention_mask"] = segment_mask(batch, causal=False, dtype=weights.dtype)
            for name in _VARLEN_ARGUMENTS:
                del batch[name]
        return batch

    def _refuse(self, problem: str) -> NoReturn:
        layout, name = self._options["layout"], type(_model.unwrapped(self._model)).__name__
        raise ValueError(
            f'snugbatch: layout="{layout}" puts several examples in a row, but {name} {problem}; use '
            'layout="padded"'
        )

    def _refuse_unsuitable_model(self) -> None:
        if _model.setting(self._model, "is_encoder_decoder"):
            self._refuse("has cross-attention, which would mix them")
        if not self._has_token_labels:
            self._refuse("would make one prediction for the row, since the labels are not per token")
        if not _model.takes(self._model, "position_ids"):
            self._refuse("takes no position_ids")
        windowed = any(_model.setting(self._model, name) for name in ("sliding_window", "local_attention"))
        if windowed and not self._causal and not self._varlen:
            self._refuse("would lose its sliding window to the mask that keeps them apart")

    def _longest(self, sequence: str) -> int:
        """The length of the longest example, once `indices` and `overlong` have been applied."""
        lengths, indices = self._corpus.lengths(sequence), self._options["indices"]
        if indices is not None:
            lengths = lengths[torch.as_tensor(indices, dtype=torch.int64, device=lengths.device)]
        most = self._options["max_length"]
        most = most.get(sequence) if isinstance(most, Mapping) else most
        if most is not None:
            dropping = self._options["overlong"] == "drop"
            lengths = lengths[lengths <= most] if dropping else lengths.clamp(max=most)
        return int(lengths.max()) if len(lengths) else 0

    def _refuse_overlong(self, sequence: str, limit: int) -> None:
        options, longest = self._options, self._longest(sequence)
        takes = f"snugbatch: {type(_model.unwrapped(self._model)).__name__} has positions for {limit} tokens"
        if longest > limit:
            raise ValueError(
                f"{takes}, but an example has {longest} in {sequence}; in loader_options, give "
                f'max_length={limit} and overlong="truncate"'
            )
        width = longest + -longest % options["pad_to_multiple_of"]
        if sequence == "input_ids" and (options["pad_to_bucket"] or options["fixed_shapes"]):
            width = next((each for each in options["buckets"] or () if each >= width), width)
        if self.padded and width > limit:
            raise ValueError(
                f"{takes}, but {sequence} would be padded to {width}; lower pad_to_multiple_of, the buckets "
                "or the collator's max_length"
            )

    def check_model(self, model: torch.nn.Module, device: torch.device, full_precision: bool) -> None:
        """Tests once, on the first batch that was handed out, that the model keeps examples apart."""
        if self._first_batch is None:
            return
        first, self._first_batch, self._unchecked = self._first_batch, None, False
        self._model = model  # By now the model may have a wrapper that it needs to run.
        Probe(model, device, self._options, self._separate_examples).check(first, full_precision)
