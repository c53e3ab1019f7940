from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, fields

from . import _core


@dataclass(frozen=True)
class SourceReport:
    """What one source gives to an epoch."""

    examples: int
    tokens: int
    labels: int
    passes: float
    """Examples drawn, as a multiple of the source's examples."""
    total_passes: float
    """Likewise, from the start of training to the end of this epoch."""


@dataclass(frozen=True)
class SequenceReport:
    """How well one of several sequences is batched."""

    tokens: int
    cells: int
    efficiency: float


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
    repeated_tokens: int = 0
    """What overlapping parts add to the examples' own tokens."""
    sources: dict[str, SourceReport] = field(default_factory=dict, hash=False)
    """Empty unless the corpus has named sources."""
    sequences: dict[str, SequenceReport] = field(default_factory=dict, hash=False)
    """Empty unless there are several."""

    def __post_init__(self) -> None:
        """Undoes what `asdict` does to the nested reports."""
        for name, kind in {"sources": SourceReport, "sequences": SequenceReport}.items():
            given = vars(self)[name].items()
            vars(self)[name] = {key: kind(**each) if isinstance(each, dict) else each for key, each in given}

    def __setstate__(self, pickled: dict[str, object]) -> None:
        vars(self).update({"sources": {}, "sequences": {}} | pickled)  # Release 0.1 had neither.

    def __str__(self) -> str:
        *numbers, sources, sequences = astuple(self)
        return _core.describe_report(sources, sequences, *numbers)


def report_of(batcher: _core.Batcher, sources: Iterable[str] = ()) -> Report:
    """`sources` gives the order of the names."""
    *numbers, given, sequences = batcher.report()
    named = dict(zip((each.name for each in fields(Report)), numbers, strict=False))
    return Report(
        **named,
        sources={name: SourceReport(*given[name]) for name in sources},
        sequences={name: SequenceReport(*each) for name, each in sequences.items()},
    )
