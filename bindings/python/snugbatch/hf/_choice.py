"""Makes a Trainer's loaders: with the kernels where they can replace its collator, and otherwise with it."""

import logging
from collections.abc import Callable
from typing import Any

import transformers

from .._corpus import Corpus, refuse_unjoined
from . import _audio, _options, _resume, _trainers, _trl
from ._base_loader import TrainerLoader
from ._collator_loader import CollatorLoader, Measured, needs_lengths
from ._corpora import corpus_of, why_not_a_corpus, with_label_fills
from ._loader import ModelLoader
from ._options import Options

_log = logging.getLogger(__package__)


def _once(
    trainer: transformers.Trainer, role: str | None, dataset: object, setting: object, make: Callable[[], Any]
) -> Any:  # noqa: ANN401
    """Converts or measures a dataset only once, if it has a role."""
    if role is None and isinstance(dataset, list | dict):  # It may have changed since.
        return make()
    settings = (trainer.data_collator, setting)
    known = (each for each in trainer._converted.values() if each[0] is dataset and each[1] == settings)
    entry = next(known, None) or (dataset, settings, make())
    if role is not None:
        trainer._converted[role] = entry
    return entry[2]


def _with_collator(
    trainer: transformers.Trainer, dataset: object, role: str | None, options: Options, collator_runs: str
) -> CollatorLoader:
    _trainers.refuse_own_sampler(trainer, dataset)
    measure = needs_lengths(options)
    data = _once(trainer, role, dataset, measure, lambda: Measured(trainer, dataset, collator_runs, measure))
    try:
        return CollatorLoader(data, trainer.args, options)
    except ValueError as error:
        cause, _, remedy = str(error).partition("; ")
        if "truncate" not in remedy:  # Only the kernels could do that.
            raise
        cut = "let the collator truncate"
        if _trainers.trl_name(trainer) and not isinstance(dataset, Corpus):  # TRL never sees a corpus.
            cut = f"lower {type(trainer.args).__name__}'s max_length"
        raise ValueError(
            f"{cause}, counting all the rows and padding that the collator makes of it; raise it, {cut}, "
            'or give loader_options a max_length, which counts in the same way, and overlong="drop"'
        ) from None


def _with_kernels(
    trainer: transformers.Trainer, dataset: object, role: str | None, options: Options
) -> ModelLoader:
    objective = options.get("objective")
    corpus = _once(trainer, role, dataset, objective, lambda: corpus_of(trainer, dataset, options))
    objective = _options.objective_for(trainer, options, corpus.columns)
    options = with_label_fills(trainer, corpus, options | {"objective": objective})
    if role != "train" and objective is None and "labels" not in corpus.columns:
        options = _options.with_target(options, None)
    if (audio := _audio.sequence_in(corpus)) and "input_ids" not in corpus.columns:
        options = _audio.with_padding(trainer, audio, options)
    return ModelLoader(corpus, trainer, options)


def _refuse_nothing_to_learn(loader: TrainerLoader) -> None:
    report = loader.report()
    if report.dropped_examples and not report.examples:
        raise ValueError(
            f"snugbatch: nothing would be learned, since all {report.dropped_examples} examples are "
            "dropped; raise max_length, or turn off drop_last"
        )
    if loader.has_no_label():
        cause = "after truncation; raise max_length" if report.truncated_tokens else "that is not -100"
        raise ValueError(f"snugbatch: nothing would be learned, since no example has a label {cause}")


def make_loader(
    trainer: transformers.Trainer, dataset: object, role: str | None, predicting: bool = False
) -> TrainerLoader:
    """The trainer's own datasets have a `role`, such as "train"."""
    refuse_unjoined(dataset)
    if isinstance(dataset, str):
        raise TypeError(f"snugbatch: the dataset is a string; for a folder, give snugbatch.load({dataset!r})")
    _trainers.refuse_uncountable_loss(trainer)
    collator = getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__)
    reason = _options.why_not_replaced(trainer.data_collator) or why_not_a_corpus(trainer, dataset)
    collator_runs = reason and f"the collator {collator} runs on the host ({reason})"
    given = _trl.sft_options(trainer, dataset) | trainer._loader_options
    if role == "train":
        if trainer._resumed and given.get("overlong") == "truncate":
            given = _resume.saved_truncation(trainer._resumed["loader"]) | given
        options = _options.for_training(trainer, given, collator_runs)
        _trainers.refuse_unpadded_rows(trainer, options.get("layout", "padded"))
    else:
        options = _options.for_evaluation(trainer, given, collator_runs)
    overlong = options.get("overlong")
    if predicting and overlong == "split" and trainer._loader_options.get("overlong") != "split":
        # Only a layout implies it, so the user expects no parts. They are dropped just to be counted.
        options["overlong"] = "drop"

    loader = (
        _with_collator(trainer, dataset, role, options, collator_runs)
        if collator_runs
        else _with_kernels(trainer, dataset, role, options)
    )
    report = loader.report()
    if predicting and report.dropped_examples:
        raise ValueError(
            f"snugbatch: predict returns one row for each example, so it cannot {overlong} those beyond "
            f"max_length, of which there are {report.dropped_examples}; raise max_length, shorten them, "
            'or give overlong="split" for a row for each part'
        )
    if role == "train":
        _refuse_nothing_to_learn(loader)
    if trainer.is_world_process_zero():
        way = collator_runs or f"the kernels replace the collator {collator}"
        lost = report.dropped_examples + report.truncated_tokens + report.cut_positions
        level = logging.WARNING if lost or report.unlabelled_examples else logging.INFO
        _log.log(level, "snugbatch: %s; the %s dataset gives %s", way, role or "given", loader.describe())
    return loader
