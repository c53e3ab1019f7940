"""What a Trainer needs to know of speech: which data are frames, and how a model wants them padded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from .._batch import Batch
from .._columns import is_audio
from .._corpus import Corpus
from . import _model, _trainers
from ._rows import Rows

_BAND_SETTINGS = ("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")
_ROWS_COMPARED = 100


def _has_time_first(model: object, dataset: Any, name: str) -> bool:  # noqa: ANN401
    """Whether the column is a sequence. Whisper's features, with time last, are none."""
    if isinstance(dataset, Corpus):
        return dataset.roles[name] == "sequence"
    rows = Rows(dataset) if isinstance(dataset, Mapping) else dataset
    shape: Sequence[int] = np.shape(rows[0][name]) if len(rows) else ()
    bands = {_model.setting(model, each) for each in _BAND_SETTINGS}
    if len(shape) == 2 and (shape[0] in bands) != (shape[1] in bands):
        return shape[1] in bands
    return bool(shape) and (
        (len(shape) == 1 and _model.takes(model, "attention_mask"))
        or len(rows[0].get("attention_mask", ())) == shape[0]
        or any(len(rows[each][name]) != shape[0] for each in range(min(len(rows), _ROWS_COMPARED)))
    )


def why_not_frames(model: object, dataset: object, name: str) -> str | None:
    """None if the kernels can batch the dataset, whose main input is the audio in `name`."""
    if _model.is_transducer(model):
        return "a transducer's labels are padded with its blank"
    if not (isinstance(dataset, Corpus | Mapping | Sequence) or hasattr(dataset, "select_columns")):
        return "the dataset may augment its audio"
    if not _has_time_first(model, dataset, name):
        return f"{name} is no sequence with time first, such as a waveform of shape [T] and not [1, T]"
    return None


def sequence_in(corpus: Corpus) -> str | None:
    return next((name for name, role in corpus.roles.items() if role == "sequence" and is_audio(name)), None)


def _extractor(trainer: transformers.Trainer) -> Any:  # noqa: ANN401
    owners = (getattr(trainer.data_collator, "tokenizer", None), trainer.processing_class)
    found = (getattr(owner, "feature_extractor", owner) for owner in owners)
    return next((each for each in found if isinstance(each, transformers.SequenceFeatureExtractor)), None)


def with_padding(trainer: transformers.Trainer, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with the feature extractor's padding in place of the tokenizer's."""
    model, extractor = trainer.model, _extractor(trainer)
    fills = {name: getattr(extractor, "padding_value", 0)}
    if options["objective"] and _model.is_ctc(model) and hasattr(_model.unwrapped(model), "generate"):
        fills["labels"] = _model.setting(model, "pad_token_id")  # As Parakeet's processor does.
    fills |= options.get("pad_values") or {}
    side = trainer._loader_options.get("padding_side", getattr(extractor, "padding_side", "right"))
    return dict(options) | {"pad_values": fills, "padding_side": side}


class Frames:
    """Makes the sequence `name` of a padded batch ready for the trainer's model."""

    def __init__(self, trainer: transformers.Trainer, name: str, beside_tokens: bool) -> None:
        model, extractor = trainer.model, _extractor(trainer)
        self.name, self._own_mask = name, f"{name}_attention_mask"
        self._mask = self._own_mask if beside_tokens else "attention_mask"
        takes_mask = _trainers.has_own_loss(trainer) or _model.takes(model, self._mask)
        if beside_tokens and not takes_mask:
            raise ValueError(
                f"snugbatch: {_model.class_name(model)} takes no {self._mask}, so it would hear the "
                f"padding of {name}; give a data_collator that makes the mask that it takes"
            )
        # wav2vec2-base and its kin were trained on padding with no mask, and do worse with one.
        usual = _model.setting(model, "feat_extract_norm") != "group"
        self._keeps_mask = takes_mask and (
            beside_tokens or getattr(extractor, "return_attention_mask", usual)
        )
        self._model = model

    def adapt(self, batch: Batch) -> None:
        mask = batch.pop(self._own_mask if self._own_mask in batch else "attention_mask")
        if self._keeps_mask:
            batch[self._mask] = mask
        if batch[self.name].is_floating_point():  # They may be stored in half precision, to save memory.
            dtypes = (each.dtype for each in self._model.parameters() if each.is_floating_point())
            batch[self.name] = batch[self.name].to(next(dtypes, torch.float32))

    def widen_filler(self, batch: Batch, per_token: Sequence[str], width: int) -> None:
        """A filler has one frame, which is too short for a model's convolutions."""
        prefix = f"{self.name}_" if self._own_mask in batch else ""
        for name in per_token:
            if name == self.name or (name.startswith(prefix) and not name.startswith(("labels", "decoder_"))):
                batch[name] = batch[name][:, :1].repeat_interleave(width, 1)
        batch[prefix + "attention_mask"].fill_(1)
