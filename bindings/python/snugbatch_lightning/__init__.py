"""A callback that restores a `Loader`'s state when Lightning resumes, and watches a mix's length.

Lightning restores loaders itself, but not after `estimated_stepping_batches`, which sets the loaders up
before the checkpoint's states are read. Every Lightning trainer loads this through an entry point. It lies
outside `snugbatch`, so that a program that does not use snugbatch neither imports it nor gets the callback.
"""

import sys
from importlib import import_module
from typing import Any

_KEY = "snugbatch_loaders"


def _loaders(trainer: Any) -> list[Any]:  # noqa: ANN401
    from lightning_utilities import apply_to_collection  # Lightning depends on it.

    found: list[Any] = []
    apply_to_collection(trainer.train_dataloader, sys.modules["snugbatch"].Loader, found.append)
    return found


class _KeepPlace:
    library: str
    _states: list[dict[str, Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Lightning's ddp_spawn strategy pickles callbacks, and pickle cannot find a class made by _make."""
        return _make, (self.library,)

    def on_save_checkpoint(self, trainer: object, _: object, checkpoint: dict[str, Any]) -> None:
        if loaders := _loaders(trainer):
            checkpoint[_KEY] = [loader.state_dict() for loader in loaders]

    def on_load_checkpoint(self, trainer: Any, _: object, checkpoint: dict[str, Any]) -> None:  # noqa: ANN401
        self._states = checkpoint.get(_KEY) if trainer.state.fn == "fit" else None

    def on_train_start(self, trainer: object, _: object) -> None:
        states, self._states = self._states or [], None
        for loader, state in zip(_loaders(trainer), states, strict=False):
            loader.load_state_dict(state)

    def on_train_batch_start(self, trainer: Any, _: object, batch: object, index: int) -> None:  # noqa: ANN401
        """Lightning asks a loader for its length once, and would cut a longer epoch short."""
        loader = trainer.train_dataloader
        if index > 0 or not isinstance(loader, sys.modules["snugbatch"].Loader):
            return
        is_whole = isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
        state = loader.state_dict()
        # The length is already the next epoch's if this batch was the last.
        if (
            is_whole
            and state["progress"]
            and state.get("weights")
            and len(loader) != trainer.num_training_batches
        ):
            raise ValueError(
                f"snugbatch: the new weights make an epoch {len(loader)} batches long, but Lightning counts "
                f"on {trainer.num_training_batches}; give its trainer reload_dataloaders_every_n_epochs=1, "
                "and set the weights beforehand, with set_weights(weights, epoch)"
            )


def _make(library: str) -> object:
    import_module("snugbatch")
    return type("KeepPlace", (_KeepPlace, import_module(library).Callback), {"library": library})()


def for_lightning() -> list[object]:
    return [_make("lightning.pytorch")] if "snugbatch" in sys.modules else []


def for_pytorch_lightning() -> list[object]:
    return [_make("pytorch_lightning")] if "snugbatch" in sys.modules else []
