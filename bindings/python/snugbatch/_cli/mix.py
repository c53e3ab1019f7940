"""`snugbatch inspect` for a mix: its flags, and what each source would give."""

import argparse
import math
from pathlib import Path

import numpy as np

from .common import refuse_flags, whole_number
from .sequences import Sequences
from .strategies import Outcome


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
    flag("--epoch-size", type=whole_number(1, 2**44), metavar="N", help="in that unit (default: the total)")


def _weight(name: str, text: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        refuse_flags(f"--source {name} has the weight {text!r}, which must be a number from 0, such as 0.7")
    return weight


def mix_from(arguments: argparse.Namespace) -> tuple[dict[str, float], dict[str, list[Path]]]:
    """Each source's weight, and its shards. Both are empty for a single corpus."""
    weights, shards = dict[str, float](), dict[str, list[Path]]()
    for name, *rest in arguments.source or ():
        if len(rest) < 2:
            refuse_flags(f"--source {name} needs a name, a weight and a corpus")
        if name in weights:
            refuse_flags(f"--source {name} is given twice; list all its shards after one weight")
        weights[name], shards[name] = _weight(name, rest[0]), list(map(Path, rest[1:]))
    if bool(weights) == (arguments.corpus is not None):
        refuse_flags("give either a CORPUS, or a --source for each part of a mix")
    if not weights and (arguments.weigh_by or arguments.epoch_size):
        refuse_flags("--weigh-by and --epoch-size need --source")
    return weights, shards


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
