"""From a Trainer's datasets to corpora on its device."""

from collections.abc import Collection
from typing import Any

import transformers

from .._corpus import Corpus
from .._loader import Loader
from .._objectives import CausalLM
from . import _options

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


def _columns(
    trainer: transformers.Trainer, available: Collection[str], options: _options.Options
) -> list[str]:
    objective = _options.objective_for(trainer, options, available)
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
        for name in wanted & set(available) & {"completion_mask", "assistant_masks"}:
            if "labels" not in available and getattr(objective, "loss_mask", None) != name:
                raise ValueError(f"snugbatch: the dataset has {name}; name it as the loss_mask of a CausalLM")
        wanted = {"input_ids", "labels"}
    if isinstance(objective, CausalLM):
        wanted |= {objective.loss_mask, objective.prompt_length}
    if "input_ids" not in available:
        raise ValueError(
            f"snugbatch: the dataset has no input_ids, only {', '.join(available)}; tokenize it first"
        )
    return [name for name in available if name in wanted or name == "input_ids"]


def corpus_of(trainer: transformers.Trainer, dataset: Any, options: _options.Options) -> Corpus:  # noqa: ANN401
    """The columns that the trainer uses, on the trainer's GPU unless the options ask for streaming."""
    if hasattr(dataset, "select_columns") and hasattr(dataset, "__len__"):
        # Select first, since Corpus might refuse an unused column. Corpus also refuses a custom format.
        if dataset.format["type"] != "custom":
            dataset = dataset.select_columns(_columns(trainer, dataset.column_names, options))
        corpus = Corpus(dataset)
    else:
        corpus = dataset if isinstance(dataset, Corpus) else Corpus(dataset)
        corpus = corpus.select(_columns(trainer, corpus.columns, options))
    _refuse_packed_rows(corpus)
    for name in {"label", "label_ids"} & set(corpus.columns):
        corpus = corpus.rename({name: "labels"})
    device = trainer.args.device
    streamed = options.get("device") is not None or options.get("stream_bytes") is not None
    return corpus if streamed or device.type != "cuda" or corpus.device == device else corpus.to(device)
