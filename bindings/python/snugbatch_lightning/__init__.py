"""A callback that restores a `Loader`'s state when Lightning resumes.

Lightning does that itself, but not after `estimated_stepping_batches`, which sets the loaders up before the
checkpoint's states are read. Every Lightning trainer loads this through an entry point. It lies outside
`snugbatch`, so that a program that does not use snugbatch neither imports it nor gets the callback.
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


def _make(library: str) -> object:
    import_module("snugbatch")
    return type("KeepPlace", (_KeepPlace, import_module(library).Callback), {"library": library})()


def for_lightning() -> list[object]:
    return [_make("lightning.pytorch")] if "snugbatch" in sys.modules else []


def for_pytorch_lightning() -> list[object]:
    return [_make("pytorch_lightning")] if "snugbatch" in sys.modules else []
