import torch.distributed as dist

from . import _core
from ._epochs import Epochs
from ._loader import Loader
from ._sampler import BatchSampler


def check_ranks(loader: Loader | BatchSampler, group: "dist.ProcessGroup | None" = None) -> None:
    """Checks, with one `all_gather_object`, that the ranks' loaders share one epoch among them.

    Call it on every rank, before training and after a resume. In a job of one process it does nothing.

    Args:
        loader: This process's loader.
        group: The processes that train on one corpus. All by default.

    Raises:
        ValueError: On every rank, naming what differs: the corpus, an option, the seed, or the position.
    """
    if not isinstance(loader, Epochs):
        raise TypeError(
            f"snugbatch: check_ranks takes a Loader or a BatchSampler, not a {type(loader).__name__}"
        )
    own = loader._for_this_rank().describe_rank()
    if dist.is_available() and dist.is_initialized():
        descriptions = [own] * dist.get_world_size(group)
        dist.all_gather_object(descriptions, own, group)
        _core.compare_ranks(descriptions)
    elif loader._rank.world_size > 1:
        raise RuntimeError(
            f"snugbatch: this loader is one of {loader._rank.world_size} ranks, but check_ranks cannot reach "
            "the others; call torch.distributed.init_process_group first"
        )
