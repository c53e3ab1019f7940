"""This process's rank, where the user has not given it."""

import os
from typing import NamedTuple

import torch.distributed as dist

# Where launchers tell the number of processes: torchrun and its like, srun, Open MPI, MPICH and MVAPICH.
_SIZE_VARIABLES = (
    "WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
)


class Rank(NamedTuple):
    rank: int
    world_size: int


def _from_environment(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.removeprefix("-").isdecimal():
        raise ValueError(f"snugbatch: the environment variable {name} is {text!r}, not a number")
    return int(text) if text else None


class Ranks:
    """Follows torch.distributed, which may start after a loader was made and end before its last use."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if rank is None and world_size == 1:
            rank = 0
        if (rank is None) != (world_size is None):
            raise ValueError(
                f"snugbatch: rank is {rank} and world_size is {world_size}; give both, or neither to take "
                "those of torch.distributed"
            )
        self._given = None if rank is None or world_size is None else Rank(rank, world_size)
        self._seen: Rank | None = None

    def __reduce__(self) -> tuple[type["Ranks"], tuple[int | None, int | None]]:
        return Ranks, self._given or (None, None)  # Another process has another rank.

    def guess(self) -> Rank:
        """The rank as far as it is known."""
        return self._known() or Rank(0, 1)

    def require(self) -> Rank:
        """As `guess`, but raises if a launcher started several processes and the rank is still unknown."""
        if rank := self._known():
            return rank
        for name in _SIZE_VARIABLES:
            if (size := _from_environment(name) or 1) > 1:
                raise RuntimeError(
                    f"snugbatch: {name} is {size}, but torch.distributed has not been initialised, so this "
                    "process's rank is unknown; initialise it first, give rank and world_size, or give "
                    "world_size=1 to take the whole epoch"
                )
        return Rank(0, 1)

    def _known(self) -> Rank | None:
        if self._given:
            return self._given
        if dist.is_available() and dist.is_initialized():
            self._seen = Rank(dist.get_rank(), dist.get_world_size())
        if self._seen:
            return self._seen
        rank, world_size = _from_environment("RANK"), _from_environment("WORLD_SIZE")
        return None if rank is None or rank < 0 or world_size is None else Rank(rank, world_size)
