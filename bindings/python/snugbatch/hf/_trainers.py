"""What we know of other libraries' trainers. This imports none of them."""

import transformers

from . import _model

_PREFERENCE_TRAINERS = ("DPOTrainer", "KTOTrainer", "RewardTrainer")
_TRL_TRAINERS = ("SFTTrainer", "GKDTrainer", *_PREFERENCE_TRAINERS)
_DPO_LOSSES_ACROSS_PAIRS = ("aot", "aot_unpaired", "sft")


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def base_from(trainer: object, library: str) -> type | None:
    """The library's trainer class that `trainer` extends."""
    return next((kind for kind in type(trainer).__mro__ if _library(kind) == library), None)


def trl_name(trainer: object) -> str | None:
    kind = base_from(trainer, "trl")
    return None if kind is None else kind.__name__


def is_sentence_trainer(trainer: object) -> bool:
    return base_from(trainer, "sentence_transformers") is not None


def refuse_unsupported(trainer: object) -> None:
    if (name := trl_name(trainer)) not in (None, *_TRL_TRAINERS):
        raise TypeError(
            f"snugbatch: TrainerMixin does not support TRL's {name}, only its {', '.join(_TRL_TRAINERS)}; "
            f"use {name} without the mixin"
        )


def refuse_generated_batches(trainer: transformers.Trainer) -> None:
    if trl_name(trainer) == "GKDTrainer" and (trainer.lmbda > 0 or trainer.seq_kd):
        raise ValueError(
            "snugbatch: with the mixin, GKDTrainer learns only from the dataset's answers, and generates "
            "none; set lmbda=0 and seq_kd=False, or use it without the mixin"
        )


def refuse_unpadded_rows(trainer: transformers.Trainer, layout: str) -> None:
    if trl_name(trainer) == "GKDTrainer" and layout != "padded":
        raise ValueError(
            f'snugbatch: GKDTrainer needs a mask, which layout="{layout}" lacks; use layout="padded"'
        )


def refuse_uncountable_loss(trainer: transformers.Trainer) -> None:
    model, mean = trainer.model, trainer._loss_mean
    if _has_ctc_loss(trainer) and mean == "labels":
        raise ValueError('snugbatch: a CTC loss has a term for each example; leave out loss_mean="labels"')
    if _model.is_ctc(model) and replaces_loss(trainer) and mean is None:
        raise ValueError(
            "snugbatch: cannot tell how to weight your own loss of a CTC model; make it a mean over "
            'examples, as ctc_loss_reduction="mean" does, and give the trainer loss_mean="examples"'
        )
    if _model.peft_setting(model, "peft_type") == "CPT":
        raise ValueError(
            "snugbatch: PEFT's CPT weights the terms of its loss itself, so batches of unequal size cannot "
            "be weighted; use transformers' Trainer"
        )
    if (
        trainer.label_smoother is not None
        and _model.has_virtual_tokens(model)
        and _model.predicts_next_token(model)
    ):
        raise ValueError(
            "snugbatch: label smoothing has no labels for PEFT's virtual tokens; set label_smoothing_factor=0"
        )


def refuse_own_sampler(trainer: transformers.Trainer, dataset: object) -> None:
    if not is_sentence_trainer(trainer):
        return
    name, sampler = type(trainer).__name__, trainer.args.batch_sampler
    sampler = getattr(sampler, "value", sampler)
    if sampler != "batch_sampler":
        raise ValueError(
            f"snugbatch: the loader would replace {name}'s batch_sampler={sampler}; "
            "leave that argument out, or use the trainer without the mixin"
        )
    if isinstance(dataset, dict):
        raise ValueError(f"snugbatch: {name} takes one dataset, not a dict of them, if it has the mixin")


def has_own_loss(trainer: transformers.Trainer) -> bool:
    """Whether `compute_loss` comes from the user, and not from transformers or TRL."""
    owner = next(kind for kind in type(trainer).__mro__ if "compute_loss" in vars(kind))
    return _library(owner) not in ("transformers", "trl")


def signature_columns(trainer: transformers.Trainer) -> set[str]:
    """The columns that the model takes. A subclass adds those that its loss reads."""
    trainer._set_signature_columns_if_needed()
    return set(trainer._signature_columns)


def label_names(trainer: transformers.Trainer) -> tuple[str, ...]:
    """Unless told, transformers takes every argument of the model with "label" in its name, even a mask."""
    no_labels = ("mask", "masks", "weight", "weights") if trainer.args.label_names is None else ()
    return tuple(name for name in trainer.label_names if not name.endswith(no_labels))


def replaces_loss(trainer: transformers.Trainer) -> bool:
    return has_own_loss(trainer) or trainer.compute_loss_func is not None


def _has_ctc_loss(trainer: transformers.Trainer) -> bool:
    """It has one term for each example, however long the transcript is."""
    return _model.is_ctc(trainer.model) and not replaces_loss(trainer)


def sums_loss(trainer: transformers.Trainer) -> bool:
    return _has_ctc_loss(trainer) and _model.setting(trainer.model, "ctc_loss_reduction") == "sum"


def loss_mean(trainer: transformers.Trainer) -> str | None:
    """Whether the loss is a mean over "labels" or over "examples". None if that depends on the labels."""
    is_known = (
        trl_name(trainer) in _PREFERENCE_TRAINERS or is_sentence_trainer(trainer) or _has_ctc_loss(trainer)
    )
    return trainer._loss_mean or ("examples" if is_known else None)


def compares_batch_mates(trainer: transformers.Trainer) -> bool:
    """Whether an example's loss depends on the others in its batch, so that grouping would change it."""
    if trl_name(trainer) == "DPOTrainer":
        return any(name in _DPO_LOSSES_ACROSS_PAIRS for name in trainer.loss_types)
    if trl_name(trainer) == "KTOTrainer":
        return bool(trainer.calculate_KL)
    return is_sentence_trainer(trainer)


def has_router_loss(trainer: transformers.Trainer) -> bool:
    """Whether the loss has a term that balances experts, over every cell that no attention mask hides."""
    if trl_name(trainer) and hasattr(trainer, "aux_loss_enabled"):
        return bool(trainer.aux_loss_enabled)
    return bool(_model.setting(trainer.model, "output_router_logits"))
