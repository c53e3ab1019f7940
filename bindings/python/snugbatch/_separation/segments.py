"""Where the examples of a flat or packed batch lie."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from .._batch import Batch, segment_mask

_GROUPS = 3


class Segment(NamedTuple):
    row: int
    start: int
    end: int
    is_example: bool


class Segments:
    """The segments of one sequence that are not empty, in order."""

    def __init__(self, batch: Mapping[str, Any], sequence: str, prefix: str) -> None:
        self.sequence, self.prefix = sequence, prefix
        ids = batch[sequence].cpu()
        self.rows, self.width = ids.shape[:2]
        self.all: list[Segment] = []
        for first, last in pairwise(batch[prefix + "cu_seq_lens_q"].flatten().unique().tolist()):
            row, start = divmod(first, self.width)
            end = start + last - first
            # An example that looks like a tail is still watched. Only its own outputs are not traced.
            is_tail = end == self.width and bool((ids[row, start:] == ids[row, start]).all())
            self.all.append(Segment(row, start, end, not is_tail))

    def have_neighbours(self) -> bool:
        """Whether some row has two examples."""
        return any(each.is_example and each.start > 0 for each in self.all)

    def cells(self, segments: list[Segment]) -> torch.Tensor:
        """A mask of shape [rows, width]."""
        chosen = torch.zeros(self.rows, self.width, dtype=torch.bool)
        for each in segments:
            chosen[each.row, each.start : each.end] = True
        return chosen

    def groups(self) -> list[torch.Tensor]:
        """Three masks that share out the examples, so that one pass can trace a whole group.

        A segment is never in the group of the segment before it, and two adjacent rows start with different
        groups. Rows of three, two and two segments get the groups 0 1 0, 1 0 and 2 0.
        """
        groups: list[list[Segment]] = [[] for _ in range(_GROUPS)]
        previous = above = -1
        for each in self.all:
            taken = {previous, above} if each.start == 0 else {previous}
            previous = min(set(range(_GROUPS)) - taken)
            if each.start == 0:
                above = previous
            if each.is_example:
                groups[previous].append(each)
        return [self.cells(group) for group in groups]

    def numbers(self) -> torch.Tensor:
        """As `seq_idx`."""
        lengths = torch.tensor([each.end - each.start for each in self.all])
        return torch.repeat_interleave(lengths).view(self.rows, self.width).int()

    def cut_longest(self, batch: Mapping[str, Any]) -> Batch:
        """Cuts the longest example in two, here and in a copy of the batch, which keeps its shape."""
        long_enough = [each for each in self.all if each.end - each.start > 1]
        if not long_enough:
            raise ValueError(
                "snugbatch: no row of this batch has room for two examples, so no leak could show; give "
                "check_separation a larger batch"
            )
        whole = max(long_enough, key=lambda each: (each.is_example, each.end - each.start))
        row, start, end, _ = whole
        middle = (start + end) // 2
        index = self.all.index(whole)
        self.all[index : index + 1] = [Segment(row, start, middle, True), Segment(row, middle, end, True)]

        cut, prefix = Batch(batch), self.prefix
        bounds = [0] + [each.row * self.width + each.end for each in self.all]
        for name in (prefix + "cu_seq_lens_q", prefix + "cu_seq_lens_k"):
            if name in batch:
                cut[name] = batch[name].new_tensor(bounds)
        if (name := prefix + "position_ids") in batch:
            cut[name] = batch[name].clone()
            cut[name][row, middle:end] = batch[name][row, start : start + end - middle]
        if (name := prefix + "seq_idx") in batch:
            cut[name] = self.numbers().to(batch[name])
        if batch.get(name := prefix + "attention_mask") is not None:
            cut[name] = self._same_mask(batch, cut)
        return cut

    def _same_mask(self, batch: Mapping[str, Any], cut: Batch) -> torch.Tensor:
        """The caller's `segment_mask`, made again for the batch that was cut."""
        given, sequence = batch[self.prefix + "attention_mask"], self.sequence
        if isinstance(given, torch.Tensor) and given.ndim == 2:
            return given  # It knows nothing of segments.
        if isinstance(given, torch.Tensor) and (given.is_floating_point() or given.dtype == torch.bool):
            for causal in (False, True):
                if torch.equal(given, segment_mask(batch, causal, given.dtype, sequence)):
                    return segment_mask(cut, causal, given.dtype, sequence)
        raise ValueError(
            "snugbatch: no row of this batch has two examples, so no leak could show, and its attention_mask "
            "would not fit other examples; give check_separation another batch, or make the mask in forward="
        )
