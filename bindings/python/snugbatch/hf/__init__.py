"""transformers' trainers on a snugbatch loader. docs/trainers.md describes them."""

import logging
import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch

try:
    import accelerate  # noqa: F401
    import transformers
except ImportError as error:
    raise ImportError(f"snugbatch.hf needs {error.name}: pip install 'snugbatch[hf]'") from error

from .._batch import Batch
from .._check_ranks import check_ranks
from .._corpus import Corpus
from .._loader import Loader
from . import _loss, _options, _resume
from ._corpora import as_one_dataset, corpus_of
from ._evaluation import Evaluation
from ._loader import ModelLoader

__all__ = ["Trainer", "TrainerMixin"]

_log = logging.getLogger(__name__)

_Base: Any = object  # A type checker cannot know which trainer the mixin will be combined with.


class TrainerMixin(_Base):  # type: ignore[misc]
    """Makes a subclass of `transformers.Trainer` batch with a `Loader`. It comes first among the bases:

        class Seq2SeqTrainer(snugbatch.hf.TrainerMixin, transformers.Seq2SeqTrainer):
            pass

    A dataset may also be a `Corpus`. A standard `data_collator` is turned into options; any other is refused.

    Args:
        loader_options: Keywords of `Loader`, such as `max_tokens`, `layout` or `objective`. They override
            what is taken from the training arguments, the collator, the tokenizer and the model.
    """

    def __init__(
        self, *args: object, loader_options: Mapping[str, Any] | None = None, **named: object
    ) -> None:
        self._loader_options = dict(loader_options or {})
        for name in ("rank", "world_size", "accumulation"):
            if name in self._loader_options:
                raise ValueError(f"snugbatch: loader_options has {name}, which the training arguments decide")
        self._corpora: dict[str, tuple[object, object, Corpus]] = {}
        self._resumed: dict[str, Any] | None = None
        self._train_loader: ModelLoader | None = None
        super().__init__(*args, **named)
        _options.of_collator(self.data_collator)  # Refuses an unknown collator now, not at training.
        # It goes first, since other callbacks read the `state.epoch` that it sets.
        self.callback_handler.callbacks.insert(0, _resume.SnugbatchCallback())

    def __init_subclass__(cls, **named: object) -> None:
        super().__init_subclass__(**named)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise TypeError(f"snugbatch: TrainerMixin must come first among the bases of {cls.__name__}")

    def _make_loader(self, dataset: object, role: str | None, options: _options.Options) -> ModelLoader:
        """A dataset with a `role`, such as "train", is converted and uploaded only once."""
        settings = (self.data_collator, options.get("objective"))
        known = (each for each in self._corpora.values() if each[0] is dataset and each[1] == settings)
        entry = next(known, None) or (dataset, settings, corpus_of(self, dataset, options))
        if role is not None:
            self._corpora[role] = entry
        corpus = entry[2]
        objective = _options.objective_for(self, options, corpus.columns)
        loader = ModelLoader(corpus, self.model, options | {"objective": objective})
        if self.is_world_process_zero():
            report = loader.report()
            lost = (
                report.dropped_examples,
                report.truncated_tokens,
                report.unlabelled_examples,
                report.cut_positions,
            )
            level = logging.WARNING if any(lost) else logging.INFO
            _log.log(level, "snugbatch: the %s dataset gives %s", role or "given", report)
        return loader

    def _check_ranks(self, loader: Loader) -> None:
        """Only for where every rank comes. One rank alone may ask for a loader."""
        if self.args.world_size > 1 and torch.distributed.is_initialized():
            check_ranks(loader)

    def get_train_dataloader(self) -> Loader:
        if self.train_dataset is None:
            raise ValueError("snugbatch: training needs a train_dataset")
        options = _options.for_training(self, self._loader_options, self._train_batch_size)
        loader = self._make_loader(self.train_dataset, "train", options)
        if self._resumed:
            loader.load_state_dict(self._resumed["loader"])
        return loader

    def get_eval_dataloader(self, eval_dataset: object = None) -> Loader:
        role = None
        if isinstance(eval_dataset, str):
            role, eval_dataset = f"eval {eval_dataset}", self.eval_dataset[eval_dataset]
        elif eval_dataset is None or eval_dataset is self.eval_dataset:
            role, eval_dataset = "eval", self.eval_dataset
        if eval_dataset is None:
            raise ValueError("snugbatch: evaluation needs an eval_dataset")
        return self._make_loader(eval_dataset, role, _options.for_evaluation(self, self._loader_options))

    def get_test_dataloader(self, test_dataset: object) -> Loader:
        options = _options.for_evaluation(self, self._loader_options)
        if options.get("overlong") in ("split", "drop"):  # Row i of the predictions must be example i.
            options["overlong"] = "error"
        return self._make_loader(test_dataset, None, options)

    def num_examples(self, dataloader: object) -> int:
        if isinstance(dataloader, Loader):
            return dataloader.report().examples
        return int(super().num_examples(dataloader))

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: object, **named: object) -> Any:  # noqa: ANN401
        resumed = _resume.saved_state(resume_from_checkpoint, self.args)
        with _loss.swapped(
            self, training_step=_loss.weighted_step(self), _resumed=resumed, _train_loader=None
        ):
            return super().train(resume_from_checkpoint, *args, **named)

    def evaluate(self, eval_dataset: object = None, *args: object, **named: object) -> Any:  # noqa: ANN401
        self.eval_dataset: Any = as_one_dataset(self.eval_dataset)
        return super().evaluate(as_one_dataset(eval_dataset), *args, **named)

    def set_initial_training_values(
        self, args: transformers.TrainingArguments, dataloader: object
    ) -> tuple[Any, ...]:
        values = super().set_initial_training_values(args, dataloader)
        if not isinstance(dataloader, ModelLoader):
            return tuple(values)
        self._check_ranks(dataloader)
        self._train_loader = dataloader
        epochs, steps_per_epoch, examples, samples, step_size, batches, steps = values
        if self._resumed:
            epochs, steps = _resume.total_epochs_and_steps(dataloader, self._resumed["global_step"], args)
        if args.max_steps > 0:  # The Trainer assumes full batches of `batch_size`.
            samples = examples * steps / steps_per_epoch
        return epochs, steps_per_epoch, examples, samples, step_size, batches, steps

    def _init_training_state(self, *args: object, **named: object) -> tuple[int, int]:
        epoch, batches_to_skip = super()._init_training_state(*args, **named)
        if self._resumed and self._train_loader is not None:
            return self._train_loader.epoch, 0  # The loader has resumed, so no batch is skipped.
        return epoch, batches_to_skip

    def _run_epoch(self, **named: object) -> None:
        if self._resumed and self._train_loader is not None:
            self._train_loader.set_epoch(named["epoch"])  # type: ignore[arg-type]
            batches = self._train_loader.next_pass_size()
            steps = math.ceil(batches / self.args.gradient_accumulation_steps)
            named |= {"steps_in_epoch": batches, "num_update_steps_per_epoch": steps}
        super()._run_epoch(**named)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], int | torch.Tensor | None]:
        if self._train_loader is None:
            return tuple(super().get_batch_samples(epoch_iterator, num_batches, device))
        batches = list(islice(epoch_iterator, num_batches))
        exact = device.type == "cpu" and self.accelerator.mixed_precision == "no"
        self._train_loader.check_model(self.model, device, exact)
        return batches, max(batches[0].labels_in_step, 1) if batches else None

    def evaluation_loop(
        self,
        dataloader: object,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:  # noqa: ANN401
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        loop = partial(super().evaluation_loop, *arguments)
        if not isinstance(dataloader, ModelLoader):
            return loop()
        self._check_ranks(dataloader)
        return Evaluation(self, dataloader).run(loop, metric_key_prefix)


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer` on a `Loader`, with one more argument: see `TrainerMixin`."""
