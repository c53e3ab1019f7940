"""The parts of transformers' Trainer that we rely on and that it does not promise to keep."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import transformers
from packaging.version import Version

_OLDEST, _TOO_NEW, _TESTED = "5.5", "6", "5.27.1"
_TESTED_TRL = "1.20.0"

_METHODS = {
    "_init_training_state": (),
    "_run_epoch": ("epoch", "steps_in_epoch", "num_update_steps_per_epoch"),
    "_set_signature_columns_if_needed": (),
    "_track_num_input_tokens": ("inputs",),
    "set_initial_training_values": ("args", "dataloader"),
    "get_batch_samples": ("epoch_iterator", "num_batches", "device"),
    "compute_loss": ("num_items_in_batch",),
}
"""The methods that we call or override, and the parameters that we need of each."""

_ATTRIBUTES = ("_signature_columns", "_train_batch_size", "gather_function", "label_smoother")
_DIVISOR = "current_gradient_accumulation_steps"


def _refuse(problem: str) -> NoReturn:
    raise RuntimeError(
        f"snugbatch: with transformers {transformers.__version__}, {problem}, so losses could be wrong; "
        f"pip install transformers=={_TESTED}"
    )


def check_version() -> None:
    if not Version(_OLDEST) <= Version(Version(transformers.__version__).base_version) < Version(_TOO_NEW):
        raise ImportError(
            f"snugbatch.hf does not work with transformers {transformers.__version__}: pip install "
            f"'transformers>={_OLDEST},<{_TOO_NEW}'"
        )


def check(trainer: transformers.Trainer) -> None:
    for name, needed in _METHODS.items():
        if not hasattr(transformers.Trainer, name):
            _refuse(f"Trainer has no {name}")
        parameters = inspect.signature(getattr(transformers.Trainer, name)).parameters
        if missing := [each for each in needed if each not in parameters]:
            _refuse(f"Trainer.{name} takes no {missing[0]}")
    for name in _ATTRIBUTES:
        if not hasattr(trainer, name):
            _refuse(f"Trainer has no {name}")
    # The Trainer sets this attribute only once it trains.
    if _DIVISOR not in inspect.unwrap(transformers.Trainer.training_step).__code__.co_names:
        _refuse(f"Trainer.training_step does not read {_DIVISOR}")
    vars(trainer).setdefault(_DIVISOR, 1)


def check_trl(kind: type) -> None:
    needed = ["self", "dataset", "processing_class", "args"]
    needed += ["packing"] if kind.__name__ == "SFTTrainer" else []
    prepare = getattr(kind, "_prepare_dataset", None)
    if prepare is None or list(inspect.signature(prepare).parameters)[: len(needed)] != needed:
        raise RuntimeError(
            f"snugbatch: this version of TRL prepares the datasets of {kind.__name__} in a way that we "
            f"do not know; pip install trl=={_TESTED_TRL}"
        )


def allow_ddp_after_evaluation(trainer: transformers.Trainer) -> None:
    """Accelerate 1.16 marks a model that was evaluated as prepared, and then does not wrap it in DDP.

    Each rank would train its own copy, with no error.
    """
    uses_ddp = trainer.accelerator.distributed_type.name.startswith("MULTI_")
    is_sharded = getattr(trainer.model, "is_distributed_loading_by_transformers", False)
    if uses_ddp and not is_sharded and trainer.model_wrapped is trainer.model:
        vars(trainer.model).pop("_is_accelerate_prepared", None)


@contextmanager
def swapped(owner: object, **attributes: object) -> Iterator[None]:
    """Sets attributes within a `with` block. Unlike an override, this also wraps a subclass's methods."""
    for name in attributes:
        if not hasattr(owner, name):  # It was renamed, so nothing would read ours.
            _refuse(f"{type(owner).__name__} has no {name}")
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
