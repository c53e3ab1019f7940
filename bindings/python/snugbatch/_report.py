from dataclasses import astuple, dataclass

from . import _core


@dataclass(frozen=True, kw_only=True)
class Report:
    """What one epoch holds, over all ranks, and what it leaves out. `str` gives it in one line."""

    examples: int
    """A split example counts once."""
    batches: int
    tokens: int
    """Real tokens, over all sequences."""
    cells: int
    """Real tokens and padding."""
    efficiency: float
    """`tokens / cells`."""
    shapes: int
    """Distinct combinations of rows and widths."""
    dropped_examples: int
    """By `overlong="drop"` or `drop_last`."""
    dropped_tokens: int
    truncated_tokens: int
    unlabelled_examples: int
    """Examples without one label, where there are labels."""
    removed_padding: int = 0
    """Stored pad tokens, which are in no batch and in no other count."""
    cut_positions: int = 0
    """Positions that are not negative, and whose token is not in their row."""

    def __str__(self) -> str:
        return _core.describe_report(*astuple(self))
