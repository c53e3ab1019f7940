"""From a Trainer's datasets to corpora on its device."""

import logging
from collections import UserDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from .. import _core
from .._columns import is_audio, is_mask, is_sequence
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import CausalLM, MaskedLM
from . import _audio, _options, _trainers
from ._options import Options

_log = logging.getLogger(__package__)

_LABELS = ("label", "label_ids", "labels")
_CELLS_AT_ONCE = 1 << 20


def is_dict_of_datasets(data: object) -> bool:
    """A dict with a key such as `input_ids` is one dataset, given as columns."""
    return isinstance(data, dict) and not any(is_sequence(str(name)) or is_audio(name) for name in data)


def as_one_dataset(dataset: object) -> object:
    """Wraps a dict of columns, which transformers and TRL would take for a dict of datasets."""
    return UserDict(dataset) if isinstance(dataset, dict) and not is_dict_of_datasets(dataset) else dataset


def token_sequences(names: Iterable[str]) -> list[str]:
    """Those that are a model's input, beside any audio."""
    return [name for name in names if is_sequence(name) and name != "decoder_input_ids"]


def _first_row(dataset: Any) -> Mapping[str, Any]:  # noqa: ANN401
    """Empty unless the dataset is made of dicts."""
    is_rows = hasattr(dataset, "select_columns") or isinstance(dataset, Sequence | torch.utils.data.Dataset)
    row = dataset[0] if is_rows and hasattr(dataset, "__len__") and len(dataset) else None
    return row if isinstance(row, Mapping) else {}


def why_not_a_corpus(trainer: transformers.Trainer, dataset: Any) -> str | None:  # noqa: ANN401
    """None if the kernels can make this dataset's batches."""
    if hasattr(dataset, "__len__") and getattr(dataset, "format", {}).get("type") == "custom":
        return "the dataset has a transform"
    row = _first_row(dataset)
    ids = row.get("input_ids")
    if isinstance(ids, Sequence | np.ndarray | torch.Tensor) and np.ndim(ids[:1]) > 1:
        return "each example has several rows of input_ids"
    names = (
        dataset.columns if isinstance(dataset, Corpus) else dataset if isinstance(dataset, Mapping) else row
    )
    if any(map(is_sequence, names)):
        return None
    if audio := next(filter(is_audio, names), None):
        return _audio.why_not_frames(trainer.model, dataset, audio)
    takes_tokens = getattr(trainer.model, "main_input_name", None) == "input_ids"
    return (
        "the dataset has no input_ids, input_values or input_features" if row and not takes_tokens else None
    )


def _refuse_packed_rows(corpus: Corpus) -> None:
    """transformers tells packed examples apart by their positions only in a batch with no attention_mask."""
    if not {"input_ids", "position_ids"} <= set(corpus.columns) or len(corpus) == 0:
        return
    cells = max(_CELLS_AT_ONCE, int(corpus.lengths().max()))
    for batch in Loader(corpus.select(["input_ids", "position_ids"]), max_tokens=cells, world_size=1):
        positions, real = batch["position_ids"], batch["attention_mask"]
        if positions.shape != real.shape:
            return
        restarts = ((positions[:, 1:] <= positions[:, :1]) & real[:, 1:]).any(1)
        if restarts.any():
            raise ValueError(
                f"snugbatch: position_ids restart within row {int(batch.example_ids[restarts].min())}, so "
                "this dataset is packed, and its examples would see each other; give it one example a row, "
                'and loader_options={"layout": "packed", "max_length": ...}'
            )


def _roles_to_apply(
    available: Collection[str], declared: Mapping[str, str], objective: object
) -> dict[str, str]:
    """The columns that take labels away from a causal model, whether declared or only named so."""
    if not isinstance(objective, CausalLM):
        return {}
    applied = ("loss_mask",) if objective.prompt_length else ("loss_mask", "prompt_length")
    roles = {name: declared.get(name) or _core.role_suggested_by(name) for name in available}
    return {name: role for name, role in roles.items() if role and role in applied}


def _columns(
    trainer: transformers.Trainer, available: Collection[str], declared: Mapping[str, str], objective: object
) -> set[str]:
    wanted: set[Any] = (
        _trainers.signature_columns(trainer) if trainer.args.remove_unused_columns else set(available)
    )
    if type(trainer.data_collator) is transformers.DataCollatorForLanguageModeling:
        wanted -= {*_LABELS, "special_tokens_mask", "offset_mapping"}  # This collator makes the labels.
    if _options.is_trl_collator(trainer.data_collator):
        if "seq_lengths" in available:
            raise ValueError(
                "snugbatch: TRL has packed this dataset, and its examples would see each other; give the "
                "single examples, and packing=True"
            )
        wanted = {"labels"}
    if isinstance(objective, CausalLM):
        wanted |= {objective.loss_mask, objective.prompt_length}
    if isinstance(objective, MaskedLM):
        wanted |= {objective.word_starts}
    if "input_ids" in available:
        return wanted | {"input_ids"}
    frames = [name for name in available if is_audio(name) or declared.get(name) == "sequence"]
    if frames and not token_sequences(available):
        if wanted.isdisjoint(frames) and not _trainers.has_own_loss(trainer):
            raise ValueError(
                f"snugbatch: the model does not take {frames[0]}; give that column the name of its argument"
            )
        return wanted | set(frames) if wanted.isdisjoint(frames) else wanted
    prefixes = tuple(name.removesuffix("input_ids") for name in available if is_sequence(name))
    if not prefixes:
        raise ValueError(
            f"snugbatch: the dataset has no input_ids, only {', '.join(available)}; tokenize it first, "
            "as `snugbatch prepare` does for texts and chats, "
            "or name its audio input_values or input_features"
        )
    if not _trainers.has_own_loss(trainer) and not any(f"{each}input_ids" in wanted for each in prefixes):
        raise ValueError(
            f"snugbatch: the model does not take {prefixes[0]}input_ids; override compute_loss, or use TRL's "
            "RewardTrainer with the mixin"
        )
    return wanted | {name for name in available if name.startswith(prefixes) and not is_mask(name)}


def _with_labels_named(trainer: transformers.Trainer, corpus: Corpus) -> Corpus:
    """The one column that is declared as labels becomes `labels`, unless the trainer takes it by its name."""
    declared = [name for name, role in corpus._data.roles(True).items() if role == "labels"]
    if len(declared) != 1 or any(name in corpus.columns for name in _LABELS):
        return corpus
    reads_all = _trainers.has_own_loss(trainer) and not trainer.args.remove_unused_columns
    is_taken = reads_all or declared[0] in _trainers.signature_columns(trainer)
    return corpus if is_taken else corpus.rename({declared[0]: "labels"})


def _warn_of_ignored_columns(trainer: transformers.Trainer, names: Collection[str]) -> None:
    for name in ("loss_mask", "prompt_length"):
        if name in names and trainer.is_world_process_zero():
            _log.warning(
                "snugbatch: SFTTrainer ignores a dataset's column %r; give it a Corpus, which applies it",
                name,
            )


def _used_columns(trainer: transformers.Trainer, dataset: Any, options: Options) -> Corpus:  # noqa: ANN401
    # A table or a dict is read only in part, since Corpus might refuse an unused column.
    is_table = hasattr(dataset, "select_columns") and hasattr(dataset, "__len__")
    declared: dict[str, str] = {}
    if is_table:
        available = dataset.column_names
    elif isinstance(dataset, Mapping):
        available = list(dataset)
    elif _first_row(dataset):
        rows = [dataset[number] for number in range(len(dataset))]
        available = list(dict.fromkeys(name for row in rows for name in row))
        dataset = {name: [row.get(name) for row in rows] for name in available}
    else:
        dataset = _with_labels_named(trainer, dataset if isinstance(dataset, Corpus) else Corpus(dataset))
        available, declared = dataset.columns, dataset._data.roles(True)
    objective = _options.objective_for(trainer, options, available)
    roles = _roles_to_apply(available, declared, objective)
    if _options.is_trl_collator(trainer.data_collator) and is_table and "labels" in available:
        _warn_of_ignored_columns(trainer, roles)
        roles = {}  # TRL has made the labels. It cuts them with the ids, but cuts no other column.
    wanted = _columns(trainer, available, declared, objective) | {*roles, options.get("split_prefix")}
    used = [name for name in available if name in wanted or is_mask(name)]
    if not isinstance(dataset, Corpus):
        dataset = Corpus(dataset.select_columns(used) if is_table else {name: dataset[name] for name in used})
    corpus: Corpus = dataset.select([name for name in dataset.columns if name in wanted])
    roles = {name: role for name, role in roles.items() if name in corpus.columns}
    if trainer.is_world_process_zero():
        for name in sorted(set(roles) - set(declared)):
            _log.warning(
                "snugbatch: the column %r is applied as a %s, so some tokens get no label", name, roles[name]
            )
    if objective is None and len(label_names := _trainers.label_names(trainer)) == 1:
        (name,) = label_names
        is_plain = corpus.roles.get(name) == "per_token" and name not in declared
        if is_plain and not _holds_vectors(corpus, name) and not _has_token_labels(corpus):
            roles[name] = "labels"
    if not token_sequences(corpus.columns):
        # One recording, or several of one length, would pass for a per-example column.
        roles |= {name: "sequence" for name in corpus.columns if is_audio(name) and name not in declared}
    return corpus.with_roles(roles)


def _holds_vectors(corpus: Corpus, name: str) -> bool:
    return " x " in corpus._data.kind_of(name)


def _holds_tags(corpus: Corpus, name: str) -> bool:
    return corpus._data.kind_of(name) == "ragged integers"


def _has_token_labels(corpus: Corpus) -> bool:
    return any(role == "labels" and _holds_tags(corpus, name) for name, role in corpus.roles.items())


def with_label_fills(trainer: transformers.Trainer, corpus: Corpus, options: Options) -> Options:
    """The tags of a model with several heads are padded with -100, though they are not counted."""
    undeclared = set(corpus.columns) - set(corpus._data.roles(True))
    tags = [
        name
        for name in _trainers.label_names(trainer)
        if name in undeclared and corpus.roles[name] == "per_token" and _holds_tags(corpus, name)
    ]
    is_settled = _has_token_labels(corpus) or _trainers.loss_mean(trainer) or options["objective"]
    if tags and not is_settled and trainer.is_world_process_zero():
        _log.warning(
            "snugbatch: batches are weighted by their examples, since the loss could be a mean over any of "
            '%s; name that one "labels", or give the trainer loss_mean="examples" to end this warning',
            ", ".join(tags),
        )
    fills = dict.fromkeys(tags, -100) | dict(options.get("pad_values") or {})
    return options | {"pad_values": fills}


def corpus_of(trainer: transformers.Trainer, dataset: object, options: Options) -> Corpus:
    """The columns that the trainer uses, on the trainer's GPU unless the options ask for streaming."""
    corpus = _used_columns(trainer, dataset, options)
    _refuse_packed_rows(corpus)
    for name in {"label", "label_ids"} & set(corpus.columns):
        corpus = corpus.rename({name: "labels"})
    device = trainer.args.device
    streamed = options.get("device") is not None or options.get("stream_bytes") is not None
    return corpus if streamed or device.type != "cuda" or corpus.device == device else corpus.to(device)
