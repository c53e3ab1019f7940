"""The loader whose kernels replace a known collator. Its batches are ready for one model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import torch
import transformers
from accelerate import Accelerator

from .._batch import Batch, segment_mask, sequence_and_prefix
from .._block_mask import block_mask
from .._columns import is_sequence
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import CausalLM, Seq2Seq, SpanCorruption
from . import _audio, _model, _trainers
from ._base_loader import TrainerLoader
from ._corpora import token_sequences
from ._options import Options, is_mix
from ._probe import Probe
from ._terms import count_labels

_VARLEN_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def _refuse_ignored_shift_labels(culprit: str) -> NoReturn:
    raise ValueError(
        f'snugbatch: layout="concatenated" needs a loss from shift_labels, but {culprit} reads labels, which '
        'lack the predictions across cuts; use layout="packed" with overlong="split"'
    )


def _refuse_loss_from_labels(trainer: transformers.Trainer) -> None:
    """The model's own loss is tested later. A `compute_loss` of the user's own is the user's to get right."""
    if trainer.label_smoother is not None:
        _refuse_ignored_shift_labels("label smoothing")
    if trainer.compute_loss_func is not None:
        _refuse_ignored_shift_labels("compute_loss_func")
    if name := _trainers.trl_name(trainer):
        _refuse_ignored_shift_labels(name)


def _refuse_unknown_targets(trainer: transformers.Trainer, objective: object, audio: str | None) -> None:
    model, name = trainer.model, _model.class_name(trainer.model)
    size = _model.setting(model, "vocab_size")
    if isinstance(objective, SpanCorruption) and size and objective.first_sentinel_id >= size:
        raise ValueError(
            f"snugbatch: first_sentinel_id is {objective.first_sentinel_id}, but {name} has ids below "
            f"{size}; give the tokenizer's id of <extra_id_0>"
        )
    if _model.is_seq2seq_lm(model) or _model.is_ctc(model):
        return
    if (
        isinstance(objective, SpanCorruption)
        and hasattr(model, "can_generate")
        and not _trainers.has_own_loss(trainer)
    ):
        raise ValueError(
            f"snugbatch: SpanCorruption is for an encoder-decoder such as T5, but the model is a {name}; use "
            "MaskedLM or CausalLM"
        )
    if isinstance(objective, Seq2Seq) and audio and _trainers.loss_mean(trainer) is None:
        raise ValueError(
            f"snugbatch: cannot tell what the loss of {name} is a mean over; give the trainer "
            'loss_mean="examples" for CTC, or loss_mean="labels" for a decoder'
        )


class ModelLoader(TrainerLoader):
    def __init__(self, corpus: Corpus, trainer: transformers.Trainer, options: Options) -> None:
        super().__init__(corpus, **options)
        self._model = model = trainer.model
        self._sequences = [name for name, role in corpus.roles.items() if role == "sequence"]
        audio, has_ids = _audio.sequence_in(corpus), "input_ids" in self._sequences
        is_pair = not has_ids and bool(token_sequences(self._sequences))
        mean = _trainers.loss_mean(trainer)
        self._over_examples = mean == "examples" or (mean is None and is_pair)
        self.frames = _audio.Frames(trainer, audio, beside_tokens=has_ids or is_pair) if audio else None
        self._main_input = "input_ids" if has_ids else audio
        self._router_loss = _trainers.has_router_loss(trainer)
        self._has_images = any(name.startswith("pixel_values") for name in corpus.columns)
        self._objective = self._options["objective"]
        self._has_target = isinstance(self._objective, Seq2Seq | SpanCorruption)
        _refuse_unknown_targets(trainer, self._objective, audio)
        self._has_token_labels = "labels" in self._batcher.per_token_outputs()
        self._padded = self._options["layout"] == "padded"
        self._causal = _model.attends_causally(model)
        self._varlen = "flash" in (_model.setting(model, "_attn_implementation") or "")
        # A router's loss and TRL's metrics read `attention_mask` as a padding mask.
        reads_mask = self._router_loss or self._has_images or _trainers.trl_name(trainer)
        self._flex = _model.takes_one_block_mask(model) and not reads_mask
        self._unchecked = not self._padded
        self._first_batch: Batch | None = None
        self._virtual_tokens = isinstance(self._objective, CausalLM) and _model.has_virtual_tokens(model)
        self._refuse_to_part_images_from_tokens()
        if audio and self._has_target and self._truncates():
            raise ValueError(
                f'snugbatch: overlong="truncate" would part {audio} from its labels; use overlong="drop"'
            )
        if not self._padded:
            self._refuse_unsuitable_model()
        self._carries = self._options["layout"] == "concatenated" and isinstance(self._objective, CausalLM)
        if self._carries:
            _refuse_loss_from_labels(trainer)
        self._limits = _model.position_limits(model)
        if "input_ids" in self._limits:
            for sequence in ["input_ids"] if has_ids else filter(is_sequence, self._sequences):
                self._refuse_overlong(sequence, self._limits["input_ids"])
        if "labels" in self._limits and self._has_target:
            self._refuse_overlong("labels", self._limits["labels"])

    def has_no_label(self) -> bool:
        report = self.report()
        return report.unlabelled_examples >= report.examples > 0 and not self._over_examples

    def rows(self, batch: Batch) -> int:
        return len(batch[sequence_and_prefix(batch)[0]])

    def real_tokens(self, batch: Batch) -> torch.Tensor:
        lengths = batch.lengths_of(self._main_input) if self._main_input else batch.lengths
        return lengths[: batch.num_examples].sum()

    def terms(self, batch: Batch) -> int:
        if self._over_examples:
            return batch.num_examples
        if self._virtual_tokens:  # The first token of a row is predicted too, which the plan does not count.
            return count_labels(batch, shifted=False)
        return batch.num_labels

    def terms_in_step(self, batches: Sequence[Batch], accelerator: Accelerator) -> int:
        if self._over_examples:
            return batches[0].examples_in_step
        if self._virtual_tokens:
            return super().terms_in_step(batches, accelerator)
        return batches[0].labels_in_step

    def next(self) -> Batch:
        return self._adapt(super().next())

    def _adapt_all(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return map(self._adapt, batches)

    def _adapt(self, batch: Batch) -> Batch:
        for name, item in batch.items():
            if isinstance(item, torch.Tensor) and item.dtype == torch.float64:
                batch[name] = item.to(torch.get_default_dtype())  # As collators treat Python's floats.
        if not self._padded:
            limit = self._limits.get("input_ids")
            if limit and "position_ids" in batch and batch["input_ids"].shape[1] > limit:
                # Every example fits, but the padded tail of a row this wide may not.
                batch["position_ids"].clamp_(max=self._options["position_offset"] + limit - 1)
            if self._unchecked and self._first_batch is None:
                self._first_batch = batch.copy()
            return self._separate_examples(batch)
        self._drop_fillers_with_a_loss(batch)
        if self.frames:
            if batch.num_examples == 0:
                self.frames.widen_filler(
                    batch, self._batcher.per_token_outputs(), self._longest(self.frames.name)
                )
            self.frames.adapt(batch)
        if isinstance(self._objective, CausalLM):
            if "shift_labels" in batch and self._options["padding_side"] == "left":
                # A loss that reads only `labels` would predict a row's first token from padding.
                batch["labels"] = torch.nn.functional.pad(batch["shift_labels"], (1, -1), value=-100)
            if self._virtual_tokens or not self._objective.shift:  # `generate` and some models refuse them.
                batch.pop("shift_labels", None)
        elif self._has_target and "decoder_input_ids" not in batch:
            # The model could shift its labels, but label smoothing and `compute_loss_func` withhold them.
            shift = getattr(self._model, "prepare_decoder_input_ids_from_labels", None)
            if shift is not None:
                labels = batch["labels"].clone()
                labels[batch.num_examples :, 0] = self._options["pad_id"] + 1  # mBART needs a token a row.
                batch["decoder_input_ids"] = shift(labels=labels)
        return batch

    def _drop_fillers_with_a_loss(self, batch: Batch) -> None:
        examples = batch.num_examples
        if self.rows(batch) == examples:
            return
        labels = batch.get("labels")
        are_classes = (
            labels is not None
            and labels.dtype == torch.int64
            and (self._has_token_labels or labels[0].numel() == 1)
        )
        # Only a loss over classes ignores a filler row, and a filler's image has no image tokens.
        if not are_classes or self._over_examples or self._router_loss or self._has_images or self.frames:
            for name, item in batch.items():
                batch[name] = item[: max(examples, 1)] if isinstance(item, torch.Tensor) else item

    def _separate_examples(self, batch: Batch) -> Batch:
        if self._causal:
            batch["use_cache"] = False
        if self._flex:
            batch["attention_mask"] = block_mask(batch, self._causal)
        elif not self._causal and not self._varlen:
            weights = next(each for each in self._model.parameters() if each.is_floating_point())
            batch["attention_mask"] = segment_mask(batch, causal=False, dtype=weights.dtype)
        if not self._causal and not self._varlen:
            for name in _VARLEN_ARGUMENTS:
                del batch[name]
        return batch

    def _refuse(self, problem: str) -> NoReturn:
        layout, name = self._options["layout"], _model.class_name(self._model)
        raise ValueError(
            f'snugbatch: layout="{layout}" puts several examples in a row, but {name} {problem}; use '
            'layout="padded"'
        )

    def _truncates(self) -> bool:
        """The report describes one epoch, and another epoch of a mix may draw longer examples."""
        may_later = is_mix(self._options) and self._options["overlong"] == "truncate"
        return may_later or self.report().truncated_tokens > 0

    def _refuse_to_part_images_from_tokens(self) -> None:
        if not self._has_images or _model.setting(self._model, "image_token_id") is None:
            return
        report, options = self.report(), self._options
        if options["layout"] == "concatenated":
            cause, remedy = 'layout="concatenated" can cut them', 'use layout="packed"'
        elif self._truncates() or options["overlong"] == "split":
            cause, remedy = f'overlong="{options["overlong"]}" can cut them', 'use overlong="drop"'
        elif report.examples < report.batches:
            cause, remedy = "a filler batch has none", "use larger batches, or drop_last=True"
        else:
            return
        raise ValueError(f"snugbatch: each image needs all of its image tokens, but {cause}; {remedy}")

    def _refuse_unsuitable_model(self) -> None:
        options = self._options
        if "input_ids" not in self._sequences or self.frames:
            self._refuse(f"would get {' and '.join(self._sequences)}, which the Trainer cannot keep apart")
        if _model.peft_setting(self._model, "is_prompt_learning"):
            self._refuse("has PEFT's learned prompt, which only the first of them would follow")
        if _model.peft_setting(self._model, "alora_invocation_tokens"):
            self._refuse("has an activated LoRA, which looks for one invocation in each row")
        has_tail = options["layout"] != "flat" or options["fixed_shapes"] or self._multiple("input_ids") > 1
        if self._router_loss and has_tail:
            raise ValueError(
                "snugbatch: the router's loss would count the padding at the end of a row; use "
                'layout="padded", or layout="flat" without fixed_shapes and with pad_to_multiple_of=1'
            )
        if _model.setting(self._model, "is_encoder_decoder"):
            self._refuse("has cross-attention, which would mix them")
        if not self._has_token_labels:
            self._refuse("would make one prediction for the row, since the labels are not per token")
        if not _model.takes(self._model, "position_ids"):
            self._refuse("takes no position_ids")
        windowed = any(_model.setting(self._model, name) for name in ("sliding_window", "local_attention"))
        if windowed and not self._causal and not self._varlen:
            self._refuse("would lose its sliding window to the mask that keeps them apart")

    def _multiple(self, sequence: str) -> int:
        multiple = self._options["pad_to_multiple_of"]
        return int(multiple.get(sequence, 1) if isinstance(multiple, Mapping) else multiple)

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
        options, corrupts = self._options, isinstance(self._objective, SpanCorruption)
        longest = self._longest("input_ids" if corrupts else sequence)
        if corrupts:  # Both lengths depend on the stored one alone.
            alone = Loader(Corpus([[0] * longest]), batch_size=1, world_size=1, objective=self._objective)
            longest = int(alone.next().lengths_of(sequence))
        takes = f"snugbatch: {_model.class_name(self._model)} has positions for {limit} tokens"
        if longest > limit:
            most = {sequence: limit} if self.frames else limit  # Or the audio would be cut too.
            overlong = "drop" if self.frames else "truncate"
            advice = f'overlong="{overlong}"'
            if "start_positions" in self._corpus.columns:  # Truncating would lose answers.
                advice = 'overlong="split", with split_prefix for the question and a split_overlap'
            raise ValueError(
                f"{takes}, but an example has {longest} in {sequence}; in loader_options, give "
                f"max_length={most} and {advice}"
            )
        width = longest + -longest % self._multiple(sequence)
        if sequence == "input_ids" and (options["pad_to_bucket"] or options["fixed_shapes"]):
            width = next((each for each in options["buckets"] or () if each >= width), width)
        if self._padded and width > limit:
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
        probe = Probe(model, device, self._options, self._separate_examples)
        probe.check(first, full_precision)
        if self._carries and not probe.reads_shift_labels():
            _refuse_ignored_shift_labels(_model.class_name(model))
