"""From a Trainer's collator, tokenizer and arguments to a loader's options."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
import transformers

from .._objectives import CausalLM, MaskedLM, Seq2Seq
from . import _model, _trainers

Options = dict[str, Any]

_TRL_COLLATOR = ("trl.trainer.sft_trainer", "DataCollatorForLanguageModeling")

_MIX = ("weights", "weigh_by", "epoch_size")
_ORDER = ("indices", "shuffle", "sort_window", "noise", "largest_first", "drop_last", "attention_break_even")

# Evaluation gives each example a row, so that results can be put back in input order.
_TRAINING_ONLY = (*_MIX, *_ORDER, "layout", "short_segments")
_UNPADDED_ONLY = ("max_examples_per_row", "fixed_shapes", "group_by_length", "position_ids", "seq_idx")

_PLAN_OPTIONS = frozenset(
    {*_MIX, *_ORDER, "group_by_length", "seed", "same_every_epoch"}
    | {"batch_size", "max_tokens", "quadratic_length", "batch_size_multiple_of"}
    | {"max_length", "overlong", "buckets", "num_buckets", "bucket_batch_sizes"}
)
"""The options that only choose which examples go together, and so work with any collator."""


class _NoEquivalentError(Exception):
    """Says what a collator does that no options would."""


def _require(collator: object, **expected: object) -> None:
    for name, value in expected.items():
        if (actual := getattr(collator, name)) != value:
            raise _NoEquivalentError(f"it has {name}={actual!r}")


def _padding(collator: transformers.DataCollator) -> Options:
    multiple = collator.pad_to_multiple_of or 1
    if getattr(collator, "padding", True) != "max_length":
        return {"pad_to_multiple_of": multiple}
    width = collator.max_length or getattr(collator.tokenizer, "model_max_length", None)
    if width is None or width > transformers.tokenization_utils_base.LARGE_INTEGER:
        raise _NoEquivalentError("it pads to a max_length that is not set")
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


def is_mix(options: Mapping[str, Any]) -> bool:
    return options.get("weights") is not None or options.get("epoch_size") is not None


def is_trl_collator(collator: object) -> bool:
    return (type(collator).__module__, type(collator).__name__) == _TRL_COLLATOR


def _of_collator(collator: transformers.DataCollator) -> Options:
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
        start = getattr(collator, "position_ids_start", 0)  # Older versions always start at 0.
        offset = {"position_offset": start} if start else {}
        return {"layout": "flat", "seq_idx": collator.return_seq_idx} | offset
    if is_trl_collator(collator):
        own = {"objective": CausalLM(), "pad_id": collator.pad_token_id, "padding_side": "right"}
        flat = {"layout": "flat", "seq_idx": True} if collator.padding_free else {}
        return _padding(collator) | own | flat
    raise _NoEquivalentError("the kernels have no equivalent")


def why_not_replaced(collator: transformers.DataCollator) -> str | None:
    """None if the kernels can do what `collator` does."""
    try:
        _of_collator(collator)
    except _NoEquivalentError as reason:
        return str(reason)
    return None


def _tokenizer(trainer: transformers.Trainer) -> Any:  # noqa: ANN401
    processor = trainer.processing_class
    return getattr(trainer.data_collator, "tokenizer", getattr(processor, "tokenizer", processor))


def _truncation(trainer: transformers.Trainer, given: Mapping[str, Any]) -> Options:
    """Cuts where the tokenizer would, and keeps the special tokens that it adds at that end."""
    tokenizer = _tokenizer(trainer)
    is_trl = is_trl_collator(trainer.data_collator)  # TRL cuts the ids, and keeps no special token.
    if is_trl or not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return {}
    side = given.get("truncation_side", tokenizer.truncation_side)
    added = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    left, right = (added.index(0), added[::-1].index(0)) if 0 in added else (0, 0)
    # A crop keeps as many at both ends, and an ordinary token there would get a false neighbour.
    keep = {"left": left, "right": right}.get(side, min(left, right))
    return {"truncation_side": side, "truncation_keep": keep}


def _plan(trainer: transformers.Trainer, given: Mapping[str, Any], batch_size: int) -> Options:
    args = trainer.args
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
    seed = args.seed if args.data_seed is None else args.data_seed
    options = {"seed": seed, "rank": args.process_index, "world_size": args.world_size}
    # The training arguments' default of 8 rows would silently keep batches below a token budget.
    if given.get("max_tokens") is None and given.get("bucket_batch_sizes") is None:
        options["batch_size"] = batch_size
    if _trainers.compares_batch_mates(trainer):
        options["group_by_length"] = False
    return options


def _collation(trainer: transformers.Trainer, given: Mapping[str, Any]) -> Options:
    args, model, tokenizer = trainer.args, trainer.model, _tokenizer(trainer)
    pad_id = getattr(tokenizer, "pad_token_id", None)
    if pad_id is None:
        pad_id = _model.setting(model, "pad_token_id")
    options = {
        "pad_id": max(pad_id or 0, 0),
        "padding_side": getattr(tokenizer, "padding_side", "right"),
        "mask_dtype": torch.int64,  # As the collators make it. Every model accepts that.
        "position_offset": _model.first_position(model),
        "attend_fillers": True,  # An empty row is NaN under mean pooling, even if its weight is 0.
    }
    if not _model.takes(model, "position_ids"):
        options["position_ids"] = False
    if _model.is_causal_lm(model):
        options["objective"] = CausalLM()
    if given.get("overlong") == "truncate":
        options |= _truncation(trainer, given)
    if "stream_bytes" in given and args.device.type == "cuda":
        options["device"] = args.device
    return options | _of_collator(trainer.data_collator)


def _common(
    trainer: transformers.Trainer, given: Options, batch_size: int, collator_runs: str | None
) -> Options:
    """`collator_runs` says why the kernels do not replace the collator, if they do not."""
    if collator_runs is None:
        return _plan(trainer, given, batch_size) | _collation(trainer, given)
    for name, value in given.items():
        harmless = value == "padded" if name == "layout" else name in _PLAN_OPTIONS
        if (name, value) == ("weigh_by", "labels"):
            raise ValueError(
                f"snugbatch: {collator_runs}, so the loader cannot count labels; weigh by tokens or examples"
            )
        if not harmless or (name == "overlong" and value not in ("error", "drop")):
            implied = name not in trainer._loader_options  # Then `sft_options` added it.
            also = ", set SFTConfig's packing=False and max_length=None, which imply it" if implied else ""
            raise ValueError(
                f"snugbatch: {collator_runs}, so {name}={value!r} would have no effect; leave it out of "
                f"loader_options{also}, and let the collator do that"
                + (", or leave the collator out" if name == "objective" and not implied else "")
            )
    return _plan(trainer, given, batch_size)


def _shrunk(options: Mapping[str, Any], now: int, at_first: int) -> Options:
    """The user's own limits, lowered as `auto_find_batch_size` has lowered the batch size."""

    def lowered(limit: Any) -> Any:  # noqa: ANN401
        if isinstance(limit, Mapping):
            return {name: lowered(each) for name, each in limit.items()}
        return max(int(limit) * now // at_first, 1)

    names = (name for name in ("max_tokens", "batch_size") if options.get(name) is not None)
    shrunk: Options = {name: lowered(options[name]) for name in names}
    if options.get("bucket_batch_sizes") is not None:
        shrunk["bucket_batch_sizes"] = list(map(lowered, options["bucket_batch_sizes"]))
    return shrunk


def _break_even(model: object) -> int:
    """For each token, a layer's matrices take 24 h² operations, and attention over L tokens takes 4 h L."""
    hidden_size = _model.setting(model, "hidden_size")
    if not isinstance(hidden_size, int):
        raise ValueError(
            'snugbatch: attention_break_even is "auto", but the model has no config.hidden_size; give a '
            "number, about six times the width of its hidden states"
        )
    return 6 * hidden_size


def for_training(trainer: transformers.Trainer, given: Options, collator_runs: str | None) -> Options:
    args, batch_size = trainer.args, trainer._train_batch_size
    options = _common(trainer, given, batch_size, collator_runs)
    options |= {"accumulation": args.gradient_accumulation_steps, "drop_last": args.dataloader_drop_last}
    if args.train_sampling_strategy == "sequential":
        options |= {"shuffle": False, "group_by_length": False}
    if (options | given).get("layout", "padded") != "padded":
        options["padding_side"] = "right"  # The tokenizer's side is for padded rows.
    options |= given
    if options.get("attention_break_even") == "auto":
        options["attention_break_even"] = _break_even(trainer.model)
    if args.auto_find_batch_size:
        options |= _shrunk(given, batch_size, args.train_batch_size)
    return options


def for_evaluation(trainer: transformers.Trainer, given: Options, collator_runs: str | None) -> Options:
    options = _common(trainer, given, trainer.args.eval_batch_size, collator_runs) | given
    unpadded = options.get("layout", "padded") != "padded"
    if options.get("layout") == "concatenated":  # `max_length` was only the width of a row.
        options["overlong"] = "split"
    left_out = _TRAINING_ONLY + (_UNPADDED_ONLY if unpadded else ())
    options = {name: item for name, item in options.items() if name not in left_out}
    generates = getattr(trainer.args, "predict_with_generate", False)
    if generates and collator_runs is None and _model.predicts_next_token(trainer.model):
        options["padding_side"] = "left"  # A decoder continues from the last cell of its row.
    return options | {"shuffle": False, "noise": 0.0, "same_every_epoch": True}


def with_target(options: Options, name: str | None) -> Options:
    """`options`, with the limits for "labels" under `name`, or without them."""
    changed: Options = {}
    for option in ("max_tokens", "max_length", "pad_to_multiple_of"):
        if isinstance(limits := options.get(option), Mapping) and "labels" in limits:
            changed[option] = {each: limit for each, limit in limits.items() if each != "labels"}
            changed[option] |= {name: limits["labels"]} if name else {}
    if changed.get("max_length") == {}:
        changed |= {"max_length": None, "overlong": "error", "truncation_side": "right", "truncation_keep": 0}
    return options | changed


def objective_for(trainer: transformers.Trainer, options: Options, columns: Collection[str]) -> object:
    """The objective in `options`, completed from the names of the columns."""
    objective, model = options.get("objective"), trainer.model
    if objective is not None or "labels" not in columns:
        return objective
    if _model.is_seq2seq_lm(model) or _model.is_ctc(model):
        return Seq2Seq()  # Such labels have a width of their own.
    # A decoder shifts them, so a row's first label does not count.
    return CausalLM() if _model.predicts_next_token(model) else None
