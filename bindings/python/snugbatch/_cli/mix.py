"""`snugbatch inspect` for a mix: its flags, and what each source would give."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._corpus import Corpus, concat
from .common import refuse_flags
from .sequences import Sequences
from .strategies import Outcome


@dataclass(frozen=True)
class Source:
    name: str
    weight: float
    paths: list[Path]


def add_mix_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("a mix, in place of CORPUS").add_argument
    flag(
        "--source",
        action="append",
        nargs="+",
        metavar=("NAME WEIGHT CORPUS", "CORPUS"),
        help="one source of the mix, with its shards; repeat it for each",
    )
    flag("--weigh-by", choices=("tokens", "examples"), help="what the weights count (default: tokens)")
    flag("--epoch-size", type=_size, metavar="N", help="in that unit (default: the corpus's total)")


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number from 1, in digits")
    return int(text)


def _source(words: list[str]) -> Source:
    if len(words) < 3:
        refuse_flags(f"--source {' '.join(words)} needs a name, a weight and a corpus")
    name, weight, *paths = words
    try:
        number = float(weight)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        refuse_flags(f"--source {name} has the weight {weight!r}, which must be a number from 0, such as 0.7")
    return Source(name, number, [Path(path) for path in paths])


def sources_from(arguments: argparse.Namespace) -> list[Source]:
    sources = [_source(words) for words in arguments.source or ()]
    if bool(sources) == (arguments.corpus is not None):
        refuse_flags("give either a CORPUS, or a --source for each part of a mix")
    if not sources and (arguments.weigh_by or arguments.epoch_size):
        refuse_flags("--weigh-by and --epoch-size need --source")
    names = [source.name for source in sources]
    for name in names:
        if names.count(name) > 1:
            refuse_flags(f"--source {name} is given twice; list all its shards after one weight")
    return sources


def open_mix(sources: list[Source], open_one: Callable[[Path], Corpus]) -> Corpus:
    return concat({source.name: concat(map(open_one, source.paths)) for source in sources})


def mix_options(sources: list[Source], arguments: argparse.Namespace) -> dict[str, Any]:
    if not sources:
        return {}
    given = {"weigh_by": arguments.weigh_by, "epoch_size": arguments.epoch_size}
    weights = {source.name: source.weight for source in sources}
    return {"weights": weights} | {name: value for name, value in given.items() if value is not None}


def describe_sources(sequences: Sequences, outcome: Outcome) -> dict[str, dict[str, float]]:
    """What each source has, and what it gives to a strategy's first epoch."""
    corpus, options, given = sequences.corpus, outcome.options, outcome.report.sources
    tokens = np.split(
        np.sum(list(sequences.lengths.values()), axis=0), np.cumsum(list(corpus.sources.values()))[:-1]
    )
    return {
        name: {
            "examples": len(own),
            "tokens": int(own.sum()),
            "weight": options["weights"][name] / sum(options["weights"].values()),
            "epoch_examples": given[name].examples,
            "epoch_tokens": given[name].tokens,
            "passes": given[name].passes,
        }
        for name, own in zip(corpus.sources, tokens, strict=True)
    }


def source_rows(sources: dict[str, dict[str, float]]) -> list[list[str]]:
    rows = [["Source", "examples", "tokens", "weight", "examples an epoch", "tokens an epoch", "passes"]]
    for name, figures in sources.items():
        formats = {"weight": ".1%", "passes": ",.2f"}
        rows.append([name, *(format(value, formats.get(key, ",")) for key, value in figures.items())])
    return rows
