"""What a model is to predict. docs/layouts.md says what each adds to a batch."""

from collections.abc import Iterable
from dataclasses import dataclass

from ._columns import integer_vector


@dataclass(frozen=True, kw_only=True)
class CausalLM:
    """Next-token prediction: adds `labels`. Stored labels, if there are any, take the place of the ids.

    Columns with the role `loss_mask` or `prompt_length` are applied without being named here.

    Args:
        shift: Also add `shift_labels`, where each cell has the next token's label.
        loss_mask: A ragged column. Tokens where it is 0 get no label.
        prompt_length: A per-example column. That many leading tokens get no label.
    """

    shift: bool = False
    loss_mask: str | None = None
    prompt_length: str | None = None


@dataclass(frozen=True)
class MaskedLM:
    """BERT's objective. Of the chosen tokens 80% become `mask_id`, 10% a random id, and 10% stay.

    Args:
        mask_id: The tokenizer's `mask_token_id`.
        vocab_size: Random ids are below this.
        special_ids: Never chosen: the tokenizer's `all_special_ids`.
        probability: The fraction of the other tokens that is chosen.
        word_starts: A ragged column that is 1 where a word starts. Whole words are then chosen.
        random_ids: `(low, high)`: random ids are drawn only from low ≤ id < high.
    """

    mask_id: int
    vocab_size: int
    special_ids: Iterable[int] = ()
    probability: float = 0.15
    word_starts: str | None = None
    random_ids: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if isinstance(ids := self.random_ids, range):  # One of two ids would pass for (low, high).
            raise TypeError(f"snugbatch: random_ids takes (low, high), such as {ids.start, ids.stop}")
        vars(self)["special_ids"] = tuple(integer_vector(self.special_ids, "special_ids").tolist())


@dataclass(frozen=True)
class Seq2Seq:
    """Makes `labels` a sequence with a width of its own.

    Args:
        decoder_start_id: Adds `decoder_input_ids`, which start with this id. By default the model makes them.
    """

    decoder_start_id: int | None = None


@dataclass(frozen=True)
class SpanCorruption:
    """T5's objective. Spans of `input_ids` give way to sentinels, and `labels` has each with its span.

    Args:
        first_sentinel_id: The id of `<extra_id_0>`. The others count down from it.
        eos_id: Ends both sequences.
        density: The share of the tokens that is in spans.
        mean_span: Their mean length.
        num_sentinels: How many the tokenizer has.
    """

    first_sentinel_id: int
    eos_id: int
    density: float = 0.15
    mean_span: float = 3.0
    num_sentinels: int = 100


Objective = CausalLM | MaskedLM | Seq2Seq | SpanCorruption
