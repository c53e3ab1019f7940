"""From a Trainer's datasets to corpora on its device."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import transformers

from .. import _core
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import CausalLM
from . import _options

_log = logging.getLogger(__package__)

_MASKS = ("attention_mask", "decoder_attention_mask")
_LABELS = ("label", "label_ids", "labels")
_CELLS_AT_ONCE = 1 << 20


def as_one_dataset(dataset: object) -> object:
    """Makes a corpus of a dict of columns, which transformers would take for a dict of datasets."""
    return Corpus(dataset) if isinstance(dataset, dict) and "input_ids" in dataset else dataset


def _refuse_packed_rows(corpus: Corpus) -> None:
    """transformers tells packed examples apart by their positions only in a batch with no attention_mask."""
    if "position_ids" not in corpus.columns or len(corpus) == 0:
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
    trainer: transformers.Trainer, available: Collection[str], declared: Mapping[str, str], objective: object
) -> dict[str, str]:
    """The columns that take labels away from a causal model, whether declared or only named so."""
    if not isinstance(objective, CausalLM):
        return {}
    if _options.is_trl_collator(trainer.data_collator) and "labels" in available:
        return {}  # TRL has made those of the masks that its settings ask for.
    applied = ("loss_mask",) if objective.prompt_length else ("loss_mask", "prompt_length")
    roles = {name: declared.get(name) or _core.role_suggested_by(name) for name in available}
    return {name: role for name, role in roles.items() if role in applied}


def _columns(trainer: transformers.Trainer, available: Collection[str], objective: object) -> set[str]:
    trainer._set_signature_columns_if_needed()  # A subclass adds the columns that its loss reads.
    wanted = set(trainer._signature_columns if trainer.args.remove_unused_columns else available)
    if type(trainer.data_collator) is transformers.DataCollatorForLanguageModeling:
        wanted -= {*_LABELS, "special_tokens_mask", "offset_mapping"}  # This collator makes the labels.
    if _options.is_trl_collator(trainer.data_collator):
        if "seq_lengths" in available:
            raise ValueError(
                "snugbatch: TRL has packed this dataset, and its examples would see each other; in place of "
                'packing=True, give loader_options={"layout": "packed", "max_length": ...}'
            )
        wanted = {"labels"}
    if isinstance(objective, CausalLM):
        wanted |= {objective.loss_mask, objective.prompt_length}
    if "input_ids" not in available:
        raise ValueError(
            f"snugbatch: the dataset has no input_ids, only {', '.join(available)}; tokenize it first"
        )
    return wanted | {"input_ids"}


def _used_columns(trainer: transformers.Trainer, dataset: Any, options: _options.Options) -> Corpus:  # noqa: ANN401
    # A `datasets.Dataset` is read only in part, since Corpus might refuse an unused column.
    in_part = (
        hasattr(dataset, "select_columns")
        and hasattr(dataset, "__len__")
        and dataset.format["type"] != "custom"
    )
    if not in_part and not isinstance(dataset, Corpus):
        dataset = Corpus(dataset)
    available = dataset.column_names if in_part else dataset.columns
    declared = {} if in_part else dataset._data.roles(True)
    objective = _options.objective_for(trainer, options, available)
    roles = _roles_to_apply(trainer, available, declared, objective)
    wanted = _columns(trainer, available, objective) | set(roles)
    if in_part:
        dataset = Corpus(
            dataset.select_columns([name for name in available if name in wanted or name in _MASKS])
        )
    corpus: Corpus = dataset.select([name for name in dataset.columns if name in wanted])
    roles = {name: role for name, role in roles.items() if name in corpus.columns}
    if trainer.is_world_process_zero():
        for name in sorted(set(roles) - set(declared)):
            _log.warning(
                "snugbatch: the column %r is applied as a %s, so some tokens get no label", name, roles[name]
            )
    return corpus.with_roles(roles)


def corpus_of(trainer: transformers.Trainer, dataset: object, options: _options.Options) -> Corpus:
    """The columns that the trainer uses, on the trainer's GPU unless the options ask for streaming."""
    corpus = _used_columns(trainer, dataset, options)
    _refuse_packed_rows(corpus)
    for name in {"label", "label_ids"} & set(corpus.columns):
        corpus = corpus.rename({name: "labels"})
    device = trainer.args.device
    streamed = options.get("device") is not None or options.get("stream_bytes") is not None
    return corpus if streamed or device.type != "cuda" or corpus.device == device else corpus.to(device)
