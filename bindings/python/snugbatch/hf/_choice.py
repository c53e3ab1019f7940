"""Makes a Trainer's loaders: with the kernels where they can replace its collator, and otherwise with it."""

import logging
from collections.abc import Callable
from typing import Any

import transformers

from .._corpus import Corpus
from . import _audio, _options, _trainers
from ._base_loader import LossMean, TrainerLoader
from ._collating import Collating
from ._collator_loader import CollatorLoader, Measured, needs_lengths
from ._corpora import corpus_of, why_not_a_corpus, with_label_fills
from ._loader import ModelLoader
from ._terms import Terms

_log = logging.getLogger(__package__)


def _name(collator: object) -> str:
    return str(getattr(collator, "__name__", type(collator).__name__))


def why_collator_runs(trainer: transformers.Trainer, dataset: object) -> str | None:
    """None if the kernels take the collator's place."""
    collator = trainer.data_collator
    reason = _options.why_not_replaced(collator) or why_not_a_corpus(trainer, dataset)
    return reason and f"the collator {_name(collator)} runs on the host ({reason})"


def _refuse_unused_masks(trainer: transformers.Trainer, dataset: object, used: set[str]) -> None:
    for name, role in dataset.roles.items() if isinstance(dataset, Corpus) else ():
        if role in ("loss_mask", "prompt_length") and name not in used:
            raise ValueError(
                f"snugbatch: the collator {_name(trainer.data_collator)} would not get the corpus's "
                f"{name!r}, which says what is learned; if it applies that column, set "
                "remove_unused_columns=False"
            )


class Loaders:
    """Converts or measures a dataset only once, if it has a role, such as "train"."""

    def __init__(self, mean: LossMean | None) -> None:
        self.mean = mean
        self._known: dict[str, tuple[object, object, Any]] = {}

    def _once(self, role: str | None, dataset: object, settings: object, make: Callable[[], Any]) -> Any:  # noqa: ANN401
        if role is None and isinstance(dataset, list | dict):  # It may have changed since.
            return make()
        known = (each for each in self._known.values() if each[0] is dataset and each[1] == settings)
        entry = next(known, None) or (dataset, settings, make())
        if role is not None:
            self._known[role] = entry
        return entry[2]

    def _measure(self, trainer: transformers.Trainer, dataset: object, options: _options.Options) -> Measured:
        columns = None
        if trainer.args.remove_unused_columns and not _trainers.is_sentence_trainer(trainer):
            trainer._set_signature_columns_if_needed()
            columns = set(trainer._signature_columns)
            _refuse_unused_masks(trainer, dataset, columns)
        mean = self.mean or ("examples" if _trainers.averages_over_examples(trainer) else None)
        is_standard = _options.why_not_replaced(trainer.data_collator) is None
        standard = why_collator_runs(trainer, dataset) if is_standard else None
        collating = Collating(dataset, trainer.data_collator, columns, standard)
        return Measured(trainer, dataset, collating, Terms.of(trainer, mean), options)

    def _with_collator(
        self, trainer: transformers.Trainer, dataset: object, role: str | None, options: _options.Options
    ) -> CollatorLoader:
        _trainers.refuse_own_sampler(trainer, dataset)
        settings = (trainer.data_collator, needs_lengths(options))
        data = self._once(role, dataset, settings, lambda: self._measure(trainer, dataset, options))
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
                f'{cause}; raise it, {cut}, or give loader_options a max_length and overlong="drop"'
            ) from None

    def _with_kernels(
        self, trainer: transformers.Trainer, dataset: object, role: str | None, options: _options.Options
    ) -> ModelLoader:
        settings = (trainer.data_collator, options.get("objective"), "corpus")
        corpus = self._once(role, dataset, settings, lambda: corpus_of(trainer, dataset, options))
        objective = _options.objective_for(trainer, options, corpus.columns)
        options = with_label_fills(trainer, corpus, options | {"objective": objective}, self.mean)
        if role != "train" and objective is None and "labels" not in corpus.columns:
            options = _options.with_target(options, None)
        if (audio := _audio.sequence_in(corpus)) and "input_ids" not in corpus.columns:
            options = _audio.with_padding(trainer, audio, options)
        return ModelLoader(corpus, trainer, options, self.mean)

    def make(
        self,
        trainer: transformers.Trainer,
        dataset: object,
        role: str | None,
        options: _options.Options,
        collator_runs: str | None,
        predicting: bool = False,
    ) -> TrainerLoader:
        _trainers.refuse_uncountable_loss(trainer, self.mean)
        overlong = options.get("overlong")
        if predicting and overlong == "split" != trainer._loader_options.get("overlong"):
            # Only a layout implies it, so the user expects no parts. They are dropped just to be counted.
            options = options | {"overlong": "drop"}
        loader = (self._with_collator if collator_runs else self._with_kernels)(
            trainer, dataset, role, options
        )
        report = loader.report()
        if predicting and report.dropped_examples:
            raise ValueError(
                f"snugbatch: predict returns one row for each example, so it cannot {overlong} those beyond "
                f"max_length, of which there are {report.dropped_examples}; raise max_length, shorten them, "
                'or give overlong="split" for a row for each part'
            )
        if role == "train" and report.dropped_examples and not report.examples:
            raise ValueError(
                f"snugbatch: nothing would be learned, since all {report.dropped_examples} examples are "
                "dropped; raise max_length, or turn off drop_last"
            )
        if role == "train" and loader.has_no_label():
            cause = "after truncation; raise max_length" if report.truncated_tokens else "that is not -100"
            raise ValueError(f"snugbatch: nothing would be learned, since no example has a label {cause}")
        if trainer.is_world_process_zero():
            way = collator_runs or f"the kernels replace the collator {_name(trainer.data_collator)}"
            lost = (
                report.dropped_examples,
                report.truncated_tokens,
                report.unlabelled_examples,
                report.cut_positions,
            )
            level = logging.WARNING if any(lost) else logging.INFO
            _log.log(level, "snugbatch: %s; the %s dataset gives %s", way, role or "given", loader.describe())
        return loader
