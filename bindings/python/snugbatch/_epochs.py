"""What `Loader` and `BatchSampler` share: their options, their rank and the core's batcher."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _core, _state
from ._columns import Integers, array_at, integer_vector
from ._place import HOST
from ._ranks import Rank, Ranks
from ._report import Report, report_of

Side = Literal["right", "left"]
Overlong = Literal["error", "truncate", "split", "drop"]
Layout = Literal["padded", "flat", "packed", "concatenated"]
WeighBy = Literal["tokens", "labels", "examples"]

_MOST_BUCKETS = 256


def plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return dict(value) if isinstance(value, Mapping) else value


def _indices(indices: Integers, examples: int) -> NDArray[np.int64]:
    if isinstance(indices, range) and indices:  # Refused before it is written out, which may take gigabytes.
        for index in (indices[0], indices[-1]):
            if not 0 <= index < examples:
                entry = f"indices[{indices.index(index)}]"
                raise ValueError(f"snugbatch: {entry} is {index} but the corpus has {examples} examples")
    return integer_vector(indices, "indices")


class Epochs:
    def _start(self, arguments: Mapping[str, Any], examples: int) -> None:
        """Takes a constructor's `locals()`, and copies the caller's lists. The core checks the options."""
        others = ("self", "__class__", "corpus", "lengths", "rank", "world_size")
        self._options: dict[str, Any] = {
            name: plain(arguments[name]) for name in arguments if name not in others
        }
        if arguments["indices"] is not None:
            self._options["indices"] = _indices(arguments["indices"], examples)
        for name in ("buckets", "bucket_batch_sizes"):
            if arguments[name] is not None:
                self._options[name] = integer_vector(arguments[name], name, _MOST_BUCKETS).tolist()
        self._ranks = Ranks(arguments["rank"], arguments["world_size"])
        self._build(self._ranks.guess())

    def _make_batcher(self, options: dict[str, Any]) -> _core.Batcher:
        raise NotImplementedError

    def _build(self, rank: Rank, state: Mapping[str, Any] | None = None) -> None:
        options = self._options | rank._asdict()
        if options["indices"] is not None:
            options["indices"] = array_at(options["indices"], HOST, "indices")
        batcher = self._make_batcher(options)
        if state is not None and (state["epoch"] or state["progress"] or state["version"] > 1):
            _state.load(batcher, state)
        self._batcher, self._rank = batcher, rank

    def _for_this_rank(self) -> _core.Batcher:
        """The batcher, made anew if torch.distributed has started since."""
        if (rank := self._ranks.require()) != self._rank:
            self._build(rank, _state.save(self._batcher))
        return self._batcher

    def __getstate__(self) -> dict[str, Any]:
        of_this_process = ("_batcher", "_rank", "_target", "_unmark", "_steps")
        kept = {name: item for name, item in vars(self).items() if name not in of_this_process}
        return kept | {"": _state.save(self._batcher)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        state = pickled.pop("")
        vars(self).update(pickled)
        self._build(self._ranks.guess(), state)

    @property
    def epoch(self) -> int:
        """The epoch that the next pass yields, from 0."""
        return self._batcher.epoch()

    def set_epoch(self, epoch: int) -> None:
        """The next pass starts this epoch: where a loaded state of it points, or else at its start."""
        self._batcher.set_epoch(operator.index(epoch))

    def report(self) -> Report:
        """Describes the epoch in progress or just ended; before any pass or after `set_epoch`, the next."""
        return report_of(self._for_this_rank(), self._source_names())

    def _source_names(self) -> Iterable[str]:
        return ()
