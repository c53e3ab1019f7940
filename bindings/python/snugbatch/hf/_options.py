"""From a Trainer's collator, tokenizer and arguments to a loader's options."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import torch
import transformers

from .._objectives import CausalLM, MaskedLM, Seq2Seq
from . import _model

Options = dict[str, Any]

_TRL_COLLATOR = ("trl.trainer.sft_trainer", "DataCollatorForLanguageModeling")

# Evaluation gives each example a row, so that results can be put back in input order.
_TRAINING_ONLY = ("indices", "shuffle", "sort_window", "noise", "largest_first", "drop_last", "layout")
_UNPADDED_ONLY = ("max_examples_per_row", "fixed_shapes", "group_by_length", "position_ids", "seq_idx")


def _refuse(collator: object, problem: str) -> NoReturn:
    name = getattr(collator, "__name__", type(collator).__name__)
    raise ValueError(
        f"snugbatch: the loader takes the place of the data_collator, {name}, but {problem}; leave it out "
        "and use loader_options, or keep it with transformers' Trainer"
    )


def _require(collator: object, **expected: object) -> None:
    for name, value in expected.items():
        if (actual := getattr(collator, name)) != value:
            _refuse(collator, f"has no equivalent of its {name}={actual!r}")


def _padding(collator: transformers.DataCollator) -> Options:
    multiple = collator.pad_to_multiple_of or 1
    if getattr(collator, "padding", True) != "max_length":
        return {"pad_to_multiple_of": multiple}
    width = collator.max_length or collator.tokenizer.model_max_length
    if width > transformers.tokenization_utils_base.LARGE_INTEGER:
        _refuse(collator, "cannot pad to a max_length that is not set")
    return {"pad_to_multiple_of": multiple, "buckets": [width], "pad_to_bucket": True}


def _language_modeling(collator: transformers.DataCollator) -> Options:
    if not collator.mlm:
        return {"objective": CausalLM()}
    _require(collator, whole_word_mask=False, mask_replace_prob=0.8, random_replace_prob=0.1)
    tokenizer = collator.tokenizer
    special_ids = tuple(tokenizer.all_special_ids)
    return {
        "objective": MaskedLM(tokenizer.mask_token_id, len(tokenizer), special_ids, collator.mlm_probability)
    }


def is_trl_collator(collator: object) -> bool:
    return (type(collator).__module__, type(collator).__name__) == _TRL_COLLATOR


def of_collator(collator: transformers.DataCollator) -> Options:
    """The options that do what `collator` does. A subclass may do anything, so types must match exactly."""
    kind = type(collator)
    if collator is transformers.default_data_collator or kind is transformers.DefaultDataCollator:
        return {}
    if kind is transformers.DataCollatorWithPadding:
        return _padding(collator)
    if kind in (transformers.DataCollatorForTokenClassification, transformers.DataCollatorForSeq2Seq):
        _require(collator, label_pad_token_id=-100)
        return _padding(collator)
    if kind is transformers.DataCollatorForLanguageModeling:
        return _padding(collator) | _language_modeling(collator)
    if kind is transformers.DataCollatorWithFlattening:
        _require(collator, separator_id=-100)
        offset = {"position_offset": collator.position_ids_start} if collator.position_ids_start else {}
        return {"layout": "flat", "seq_idx": collator.return_seq_idx} | offset
    if is_trl_collator(collator):
        own = {"objective": CausalLM(), "pad_id": collator.pad_token_id, "padding_side": "right"}
        flat = {"layout": "flat", "seq_idx": True} if collator.padding_free else {}
        return _padding(collator) | own | flat
    _refuse(collator, "cannot tell what it does")


def _of_tokenizer(trainer: transformers.Trainer) -> Options:
    processor = trainer.processing_class
    tokenizer = getattr(trainer.data_collator, "tokenizer", getattr(processor, "tokenizer", processor))
    pad_id = getattr(tokenizer, "pad_token_id", None)
    if pad_id is None:
        pad_id = _model.setting(trainer.model, "pad_token_id")
    return {"pad_id": max(pad_id or 0, 0), "padding_side": getattr(tokenizer, "padding_side", "right")}


def _common(trainer: transformers.Trainer, given: Mapping[str, Any], batch_size: int) -> Options:
    args, model = trainer.args, trainer.model
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        raise ValueError("snugbatch: the Trainer does not support tensor, context or sequence parallelism")
    if args.n_gpu > 1:  # DataParallel gives each replica's loss the same weight, whatever its labels.
        raise ValueError(
            f"snugbatch: the Trainer does not support DataParallel, which one process with {args.n_gpu} GPUs "
            "would use; start the script with torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES"
        )
    if trainer.accelerator.split_batches:
        raise ValueError(
            "snugbatch: the Trainer does not support split_batches; give the size for one device"
        )
    options = _of_tokenizer(trainer) | {
        "seed": args.seed if args.data_seed is None else args.data_seed,
        "rank": args.process_index,
        "world_size": args.world_size,
        "mask_dtype": torch.int64,  # As the collators make it. Every model accepts that.
        "position_offset": _model.first_position(model),
        "attend_fillers": True,  # An empty row is NaN under mean pooling, even if its weight is 0.
    }
    if not _model.takes(model, "position_ids"):
        options["position_ids"] = False
    if _model.is_causal_lm(model):
        options["objective"] = CausalLM()
    # The training arguments' default of 8 rows would silently keep batches below a token budget.
    if given.get("max_tokens") is None and given.get("bucket_batch_sizes") is None:
        options["batch_size"] = batch_size
    if "stream_bytes" in given and args.device.type == "cuda":
        options["device"] = args.device
    return options | of_collator(trainer.data_collator)


def for_training(trainer: transformers.Trainer, given: Mapping[str, Any], batch_size: int) -> Options:
    args = trainer.args
    options = _common(trainer, given, batch_size)
    options |= {"accumulation": args.gradient_accumulation_steps, "drop_last": args.dataloader_drop_last}
    if args.train_sampling_strategy == "sequential":
        options |= {"shuffle": False, "group_by_length": False}
    return options | dict(given)


def for_evaluation(trainer: transformers.Trainer, given: Mapping[str, Any]) -> Options:
    options = _common(trainer, given, trainer.args.eval_batch_size) | dict(given)
    unpadded = options.get("layout", "padded") != "padded"
    left_out = _TRAINING_ONLY + (_UNPADDED_ONLY if unpadded else ())
    kept = {name: item for name, item in options.items() if name not in left_out}
    return kept | {"shuffle": False, "noise": 0.0}


def objective_for(trainer: transformers.Trainer, options: Options, columns: Collection[str]) -> object:
    """The objective in `options`, completed from the names of the columns."""
    objective = options.get("objective")
    if objective is None and "labels" in columns and _model.is_seq2seq_lm(trainer.model):
        return Seq2Seq()  # Such labels have a width of their own.
    return objective
