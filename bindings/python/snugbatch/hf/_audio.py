"""What a Trainer needs to know of speech: which data are frames, and how a model wants them padded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import transformers

from .._batch import Batch
from .._columns import is_audio
from .._corpus import Corpus
from . import _model, _trainers

_BAND_SETTINGS = ("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")


def _lengths(dataset: Any, name: str) -> Any:  # noqa: ANN401
    if hasattr(dataset, "select_columns"):  # Its rows would become Python lists, which is slow.
        chunks = (getattr(each, "storage", each) for each in dataset.data.column(name).chunks)
        lengths = pa.chunked_array(map(pc.list_value_length, chunks)).to_numpy()
        return lengths if dataset._indices is None else lengths[dataset._indices.column(0).to_numpy()]
    rows = dataset[name] if isinstance(dataset, Mapping) else (row[name] for row in dataset)
    return np.array([len(row) for row in rows])


def _has_time_first(model: object, dataset: Any, name: str) -> bool:  # noqa: ANN401
    """Whether `Corpus` would make the column a sequence. Whisper's features, with time last, are none."""
    if isinstance(dataset, Corpus):
        return dataset.roles[name] == "sequence"
    if is_columns := isinstance(dataset, Mapping):
        row = {each: dataset[each][0] for each in (name, "attention_mask") if len(dataset.get(each, ()))}
    else:
        row = dataset[0]
    first = row.get(name, 0)
    if np.ndim(first) == 0:
        return False
    is_matrix = is_columns and getattr(dataset[name], "ndim", 1) > 1
    is_waveform = np.ndim(first) == 1 and not is_matrix and _model.takes(model, "attention_mask")
    bands = {_model.setting(model, each) for each in _BAND_SETTINGS}
    return (
        is_waveform
        or (np.ndim(first) == 2 and len(first) not in bands and len(first[0]) in bands)
        or len(row.get("attention_mask", ())) == len(first)
        or bool(np.ptp(_lengths(dataset, name)))
    )


def why_not_frames(model: object, dataset: object, name: str) -> str | None:
    """None if the kernels can batch the dataset, whose main input is the audio in `name`."""
    if _model.is_transducer(model):
        return "a transducer's labels are padded with its blank"
    if not (isinstance(dataset, Corpus | Mapping | Sequence) or hasattr(dataset, "select_columns")):
        return "the dataset may augment its audio"
    if not _has_time_first(model, dataset, name):
        return f"all {name} have one shape, and lack the role sequence"
    return None


def sequence_in(corpus: Corpus) -> str | None:
    return next((name for name, role in corpus.roles.items() if role == "sequence" and is_audio(name)), None)


def _extractor(trainer: transformers.Trainer) -> Any:  # noqa: ANN401
    for owner in (getattr(trainer.data_collator, "tokenizer", None), trainer.processing_class):
        if isinstance(
            found := getattr(owner, "feature_extractor", owner), transformers.SequenceFeatureExtractor
        ):
            return found
    return None


def with_padding(trainer: transformers.Trainer, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with the feature extractor's padding in place of the tokenizer's."""
    extractor = _extractor(trainer)
    fills = {name: getattr(extractor, "padding_value", 0)}
    if (
        _model.is_ctc(trainer.model)
        and hasattr(_model.unwrapped(trainer.model), "generate")
        and options["objective"]
    ):
        fills["labels"] = _model.setting(trainer.model, "pad_token_id")  # As Parakeet's processor does.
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
                f"snugbatch: {type(_model.unwrapped(model)).__name__} takes no {self._mask}, so it would "
                f"hear the padding of {name}; give a data_collator that makes the mask that it takes"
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
