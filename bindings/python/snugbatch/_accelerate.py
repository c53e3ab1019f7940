"""Support for Accelerate, which has no hook for loaders that it did not make. This never imports it."""

import inspect
import sys
import weakref
from collections.abc import Callable
from typing import ClassVar

from ._ranks import Rank


class _Marker:
    """What Accelerate's `GradientState` reads of the loader in use."""

    end_of_dataloader = True
    remainder = 0  # No example is repeated, so `gather_for_metrics` has nothing to cut off.


class Pass:
    """A loader's pass over an epoch, which is under way until it dies or the loader begins another."""

    _under_way: ClassVar["weakref.WeakValueDictionary[int, Pass]"] = weakref.WeakValueDictionary()
    _unmark_guess: ClassVar[Callable[[], object] | None] = None

    def __init__(self, loader: object) -> None:
        if Pass._unmark_guess:
            Pass._unmark_guess()
        self._under_way[id(loader)] = self

    def mark_last_batch(self, accumulation: int, may_guess: bool) -> Callable[[], object] | None:
        """Makes `Accelerator.accumulate` end a step, as `labels_in_step` assumes.

        That lasts until the result is called, or this pass is gone. Accelerate's state is global, and a
        loader that does not accumulate as Accelerate does may be for validation. So it is taken for the
        training loader only while no other is under way.
        """
        module = sys.modules.get("accelerate.state")
        if module is None or (state := module.GradientState()).num_steps == 1:
            return None
        is_guess = state.num_steps != accumulation
        if is_guess and (not may_guess or len(self._under_way) > 1 or state.in_dataloader):
            return None
        marker = _Marker()
        state._add_dataloader(marker)
        unmark = weakref.finalize(self, state._remove_dataloader, marker)
        unmark.atexit = False
        if is_guess:
            Pass._unmark_guess = unmark
        return unmark


def copies_for_caller(own: Rank) -> int:
    """How often a sampler must hand out each batch for its rank to receive it once.

    `Accelerator.prepare` wraps a batch sampler in another that keeps every n-th batch. The inner sampler is
    not told, and can find out only from the call stack.
    """
    if own.world_size == 1:
        return 1
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") != "accelerate.data_loader":
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, frame.f_globals["DataLoaderDispatcher"]):
            raise RuntimeError(
                "snugbatch: with dispatch_batches, Accelerate would deal out rank 0's share of a "
                "BatchSampler and lose the others; turn it off"
            )
        if isinstance(caller, frame.f_globals["BatchSamplerShard"]):
            if Rank(caller.process_index, caller.num_processes) != own:
                raise RuntimeError(
                    f"snugbatch: this BatchSampler is rank {own.rank} of {own.world_size}, but "
                    f"Accelerate shards it as rank {caller.process_index} of {caller.num_processes}; give it "
                    "those as rank and world_size"
                )
            return own.world_size
    return 1
