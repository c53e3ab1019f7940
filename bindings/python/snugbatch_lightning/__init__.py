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
    _is_first_batch = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Lightning's ddp_spawn strategy pickles callbacks, and pickle cannot find a class made by _make."""
        return _make, (self.library,)

    def on_save_checkpoint(self, trainer: object, _: object, checkpoint: dict[str, Any]) -> None:
        if loaders := _loaders(trainer):
            checkpoint[_KEY] = [loader.state_dict() for loader in loaders]

    def on_load_checkpoint(self, trainer: Any, _: object, checkpoint: dict[str, Any]) -> None:  # noqa: ANN401
        self._states = checkpoint.get(_KEY) if trainer.state.fn == "fit" else None

    def on_train_start(self, trainer: object, _: object) -> None:
        states, self._states, self._is_first_batch = self._states or [], None, True
        for loader, state in zip(_loaders(trainer), states, strict=False):
            loader.load_state_dict(state)

    def on_train_batch_start(self, trainer: Any, _: object, batch: object, index: int) -> None:  # noqa: ANN401
        """Lightning asks a loader for its length too early, and would cut a longer epoch short."""
        loader, limit = trainer.train_dataloader, trainer.limit_train_batches
        is_due, self._is_first_batch = index == 0 or self._is_first_batch, False
        is_whole = isinstance(limit, float) and limit == 1
        if not (is_due and is_whole and isinstance(loader, sys.modules["snugbatch"].Loader)):
            return
        state = loader.state_dict()
        if not (state["progress"] and state.get("weights")):  # The epoch has ended, or this is no mix.
            return
        if len(loader) != trainer.num_training_batches:
            raise ValueError(
                f"snugbatch: the new weights make an epoch {len(loader)} batches long, but Lightning counts "
                f"on {trainer.num_training_batches}; give its trainer reload_dataloaders_every_n_epochs=1, "
                "and in train_dataloader call set_weights(weights, epoch) for each change, and then "
                "set_epoch(self.current_epoch)"
            )
        if index >= sum(state["progress"][2::3]):
            raise ValueError(
                "snugbatch: this checkpoint was saved at the last batch before new weights made the epochs "
                f"longer, so Lightning would leave out {index} batches; resume from another, such as one "
                "that ModelCheckpoint saved at the epoch's end"
            )


def _make(library: str) -> object:
    import_module("snugbatch")
    return type("KeepPlace", (_KeepPlace, import_module(library).Callback), {"library": library})()


def for_lightning() -> list[object]:
    return [_make("lightning.pytorch")] if "snugbatch" in sys.modules else []


def for_pytorch_lightning() -> list[object]:
    return [_make("pytorch_lightning")] if "snugbatch" in sys.modules else []
