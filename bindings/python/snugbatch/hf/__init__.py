"""transformers' trainers on a snugbatch loader. docs/trainers.md describes them."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, Literal

import torch

try:
    import accelerate  # noqa: F401
    import transformers
except ImportError as error:
    raise ImportError(f"snugbatch.hf needs {error.name}: pip install 'snugbatch[hf]'") from error

from .._batch import Batch
from .._check_ranks import check_ranks
from .._loader import Loader
from . import _hooks, _loss, _model, _options, _resume, _trainers, _trl
from ._base_loader import TrainerLoader
from ._choice import make_loader
from ._corpora import as_one_dataset
from ._evaluation import Evaluation, Predictions

_hooks.check_version()

__all__ = ["Trainer", "TrainerMixin"]

_Base: Any = object  # A type checker cannot know which trainer the mixin will be combined with.


class TrainerMixin(_Base):  # type: ignore[misc]
    """Makes a subclass of `transformers.Trainer` batch with a `Loader`. It comes first among the bases:

        class Seq2SeqTrainer(snugbatch.hf.TrainerMixin, transformers.Seq2SeqTrainer):
            pass

    A dataset may also be a `Corpus`. The kernels replace a standard `data_collator`. Any other is called on
    the host, on the batches that the loader plans.

    Args:
        loader_options: Keywords of `Loader`, such as `max_tokens`, `layout` or `objective`. They override
            what is taken from the training arguments, the collator, the tokenizer and the model.
        loss_mean: Whether a batch's loss is a mean over its "labels" or over its "examples". By default this
            follows from the trainer and the labels.
        resize_on_resume: Accept a checkpoint that was saved with another batch size, budget or width.
    """

    def __init__(
        self,
        *args: object,
        loader_options: Mapping[str, Any] | None = None,
        loss_mean: Literal["labels", "examples"] | None = None,
        resize_on_resume: bool = False,
        **named: object,
    ) -> None:
        _trainers.refuse_unsupported(self)
        if loss_mean not in (None, "labels", "examples"):
            raise ValueError(f'snugbatch: loss_mean is {loss_mean!r}, but must be "labels" or "examples"')
        self._loader_options = dict(loader_options or {})
        for name in ("rank", "world_size", "accumulation"):
            if name in self._loader_options:
                raise ValueError(f"snugbatch: loader_options has {name}, which the training arguments decide")
        if self._loader_options.get("context_size", 1) != 1:
            raise ValueError("snugbatch: the Trainer does not support context_size; use your own loop")
        self._loss_mean, self._resize_on_resume = loss_mean, resize_on_resume
        self._converted: dict[str, tuple[object, ...]] = {}  # What was made of the dataset of each role.
        self._resumed: dict[str, Any] | None = None
        self._train_loader: TrainerLoader | None = None
        self._evaluations: list[Evaluation] | None = None  # Kept only during `predict`.
        self._sft_on_corpus = False
        self._assistant_only_loss = False  # As given, since SFTConfig's is off while TRL sees a stand-in.
        with _trl.construction(self, args, named) as (args, named):
            super().__init__(*args, **named)
        _hooks.check(self)
        # Under transformers 5.5.0, `accelerator.backward` would divide the weighted loss by the accumulation.
        self.accelerator.gradient_accumulation_steps = 1
        self._real_tokens = _trl.RealTokensCallback()
        # They go first, since other callbacks read the `state.epoch` and the logs that they set.
        self.callback_handler.callbacks[:0] = [_resume.SnugbatchCallback(), self._real_tokens]

    def __init_subclass__(cls, **named: object) -> None:
        super().__init_subclass__(**named)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise TypeError(f"snugbatch: TrainerMixin must come first among the bases of {cls.__name__}")

    def _check_ranks(self, loader: Loader) -> None:
        """Only for where every rank comes. One rank alone may ask for a loader."""
        if self.args.world_size > 1 and torch.distributed.is_initialized():
            check_ranks(loader)

    def get_train_dataloader(self) -> Loader:
        if self.train_dataset is None:
            raise ValueError("snugbatch: training needs a train_dataset")
        _trainers.refuse_generated_batches(self)
        loader = make_loader(self, self.train_dataset, "train")
        if self._resumed:
            _resume.load(loader, self._resumed["loader"], self._resize_on_resume)
        return loader

    def get_eval_dataloader(self, eval_dataset: object = None) -> Loader:
        role = None
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, Mapping):
            role, eval_dataset = f"eval {eval_dataset}", self.eval_dataset[eval_dataset]
        elif eval_dataset is None or eval_dataset is self.eval_dataset:
            role, eval_dataset = "eval", self.eval_dataset
        if eval_dataset is None:
            raise ValueError("snugbatch: evaluation needs an eval_dataset")
        return make_loader(self, eval_dataset, role)

    def get_test_dataloader(self, test_dataset: object) -> Loader:
        return make_loader(self, test_dataset, None, predicting=True)

    def num_examples(self, dataloader: object) -> int:
        if isinstance(dataloader, Loader):
            return dataloader.report().examples
        return int(super().num_examples(dataloader))

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: object, **named: object) -> Any:  # noqa: ANN401
        _hooks.allow_ddp_after_evaluation(self)
        resumed = _resume.saved_state(resume_from_checkpoint, self.args)
        with _hooks.swapped(
            self, training_step=_loss.weighted_step(self), _resumed=resumed, _train_loader=None
        ):
            return super().train(resume_from_checkpoint, *args, **named)

    def evaluate(self, eval_dataset: object = None, *args: object, **named: object) -> Any:  # noqa: ANN401
        self.eval_dataset: Any = as_one_dataset(self.eval_dataset)
        return super().evaluate(as_one_dataset(eval_dataset), *args, **named)

    def predict(self, test_dataset: object, *args: object, **named: object) -> Any:  # noqa: ANN401
        """The result also has each row's `example_ids` and `starts`."""
        evaluations: list[Evaluation] = []
        with _hooks.swapped(self, _evaluations=evaluations):
            output = super().predict(test_dataset, *args, **named)
        is_usual = evaluations and type(output) is transformers.trainer_utils.PredictionOutput
        return evaluations[0].with_origins(Predictions(*output)) if is_usual else output

    def _prepare_dataset(self, dataset: object, *args: Any, **named: Any) -> Any:  # noqa: ANN401
        """A hook of TRL's trainers."""
        prepare = partial(super()._prepare_dataset, **named)
        if _trainers.trl_name(self) is None:
            return prepare(dataset, *args)
        return _trl.prepare_dataset(self, prepare, dataset, *args)

    def set_initial_training_values(
        self, args: transformers.TrainingArguments, dataloader: object
    ) -> tuple[Any, ...]:
        values = super().set_initial_training_values(args, dataloader)
        if not isinstance(dataloader, TrainerLoader):
            return tuple(values)
        self._check_ranks(dataloader)
        self._train_loader, dataloader.checkpoint_state = dataloader, {}
        epochs, steps_per_epoch, examples, samples, step_size, batches, steps = values
        if self._resumed:
            epochs, steps = _resume.total_epochs_and_steps(dataloader, self._resumed["global_step"], args)
        if args.max_steps > 0:  # The Trainer assumes full batches of `batch_size`.
            samples = examples * steps / steps_per_epoch
        if args.max_steps > 0 and _options.is_mix(self._loader_options):
            epochs = steps  # A callback's `set_weights` may shorten the epochs. The steps end the training.
        if self._resumed and self._resumed["global_step"] >= steps:
            epochs = dataloader.epoch  # The Trainer would take a step before it sees that it has finished.
        return epochs, steps_per_epoch, examples, samples, step_size, batches, steps

    def _init_training_state(self, *args: object, **named: object) -> tuple[int, int]:
        epoch, batches_to_skip = super()._init_training_state(*args, **named)
        if self._resumed and self._train_loader is not None:
            return self._train_loader.epoch, 0  # The loader has resumed, so no batch is skipped.
        return epoch, batches_to_skip

    def _run_epoch(self, **named: Any) -> None:  # noqa: ANN401
        loader, is_mix = self._train_loader, _options.is_mix(self._loader_options)
        if loader is not None and (self._resumed or is_mix):
            loader.set_epoch(named["epoch"])
            if is_mix:
                self._check_mix(loader, named["steps_in_epoch"])
            batches = loader.next_pass_size()
            if batches == 0 < len(loader):  # What a resume left fills no step. transformers would stop.
                return
            steps = math.ceil(batches / self.args.gradient_accumulation_steps)
            named |= {"steps_in_epoch": batches, "num_update_steps_per_epoch": steps}
        super()._run_epoch(**named)

    def _check_mix(self, loader: TrainerLoader, first_length: int) -> None:
        """A callback may have changed the weights."""
        self._check_ranks(loader)
        if len(loader) != first_length and self.args.max_steps <= 0:
            raise ValueError(
                f"snugbatch: the new weights make an epoch {len(loader)} batches long, but the Trainer has "
                f"counted its steps for {first_length}; set max_steps"
            )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], int | torch.Tensor | None]:
        if self._train_loader is None:
            return tuple(super().get_batch_samples(epoch_iterator, num_batches, device))
        batches = list(islice(epoch_iterator, num_batches))
        exact = device.type == "cpu" and self.accelerator.mixed_precision == "no"
        self._train_loader.check_model(self.model, device, exact)
        if not batches:
            return batches, None
        if _trainers.trl_name(self):
            self._real_tokens.tokens += self._count_tokens(self._train_loader, batches)
        return batches, max(self._train_loader.terms_in_step(batches, self.accelerator), 1)

    def _count_tokens(self, loader: TrainerLoader, batches: list[Batch]) -> int:
        own = torch.stack([loader.real_tokens(batch) for batch in batches]).sum()
        return int(self.accelerator.reduce(own.to(self.args.device), "sum"))

    def _track_num_input_tokens(self, inputs: Batch) -> None:
        counted = self.args.include_num_input_tokens_seen != "no"
        has_tokens = "input_ids" in inputs or getattr(self._train_loader, "frames", None)
        if counted and self._train_loader is not None and has_tokens:
            self.state.num_input_tokens_seen += self._count_tokens(self._train_loader, [inputs])
        else:
            super()._track_num_input_tokens(inputs)

    def evaluation_loop(
        self,
        dataloader: object,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:  # noqa: ANN401
        if ignore_keys is None and _model.setting(self.model, "output_router_logits"):
            # These have a row for each token of a batch, not for each example.
            usual = _model.setting(self.model, "keys_to_ignore_at_inference") or ()
            ignore_keys = [*usual, "router_logits"]
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        loop = partial(super().evaluation_loop, *arguments)
        if not isinstance(dataloader, TrainerLoader):
            return loop()
        self._check_ranks(dataloader)
        evaluation = Evaluation(self, dataloader)
        if self._evaluations is not None:
            self._evaluations.append(evaluation)
        return evaluation.run(loop, metric_key_prefix)


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer` on a `Loader`, with three more arguments: see `TrainerMixin`."""
