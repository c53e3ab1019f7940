"""What `prepare` and `inspect` share."""

import argparse
from pathlib import Path
from typing import NoReturn

from .._columns import is_sequence
from .._corpus import Corpus
from .._loader import Loader
from .._objectives import Seq2Seq
from .._reading.common import refuse


def refuse_flags(problem: str) -> NoReturn:
    raise argparse.ArgumentError(None, problem)


def in_bytes(count: int) -> str:
    for unit, size in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def refuse_padded(corpus: Corpus, where: Path | str) -> None:
    """Refuses data that is padded already. A small loader checks each stored mask, as training would."""

    def check(columns: list[str], objective: Seq2Seq | None = None) -> None:
        if len(corpus) > 0 and set(columns) <= set(corpus.columns):
            Loader(corpus.select(columns), indices=[0], batch_size=1, world_size=1, objective=objective)

    try:
        for name in filter(is_sequence, corpus.columns):
            check([name, name.removesuffix("input_ids") + "attention_mask"])
        if "decoder_input_ids" not in corpus.columns:
            check(["input_ids", "labels", "decoder_attention_mask"], Seq2Seq())
    except ValueError as error:
        refuse(where, str(error).removeprefix("snugbatch: "))
