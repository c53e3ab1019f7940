"""`snugbatch inspect`: its flags, and what it prints."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .._corpus import Corpus, concat
from .._epochs import Overlong
from .._files import load
from .._reading import TABLE_FORMATS, read_parts
from .._reading.common import Roles, counted, format_of, listed, refuse
from .._reading.joining import corpus_of
from .common import add_role_flag, declared, in_bytes, refuse_flags, roles_from, whole_number
from .mix import add_mix_flags, describe_sources, mix_from, source_rows
from .sequences import Sequences, check_sequences, sequences_of
from .strategies import DEFAULT_BATCH_SIZE, DEFAULT_NUM_BUCKETS, Outcome, measure, strategies

SUMMARY = "Shows a corpus's lengths, the GPU memory that it needs, and what each way of batching would save."

# GPU memory for each example. docs/performance.md has the measurements.
_PLANNING_BYTES = 32
_FURTHER_SEQUENCE_BYTES = 4
_PADDED_SEQUENCE_BYTES = 16  # Where the tokens begin and end.

_LOADER_FLAGS = ("batch_size", "max_tokens", "max_length", "overlong", "pad_to_multiple_of", "num_buckets")
_MIX_FLAGS = ("weigh_by", "epoch_size")
_PICTURES = (".png", ".svg", ".pdf")
_KEEP_APART = (
    "Flat or packed examples see each other, unless a decoder has objective=snugbatch.CausalLM(), "
    "or an encoder gets snugbatch.segment_mask.\n"
    "Test your model on one batch with snugbatch.check_separation(model, batch)."
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", type=Path, nargs="?", metavar="CORPUS", help="whatever snugbatch.load opens"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a picture: .png, .svg or .pdf")

    group = parser.add_argument_group("options of the loader")
    for name, meaning in {
        "--batch-size": f"most rows in a batch (default: {DEFAULT_BATCH_SIZE}, or what fits --max-tokens)",
        "--max-tokens": "most cells in a batch (default: a power of two that holds an average batch)",
        "--max-length": "most tokens in a sequence, and the width of packed rows",
        "--pad-to-multiple-of": "round widths up",
        "--num-buckets": f"for fixed shapes (default: {DEFAULT_NUM_BUCKETS})",
    }.items():
        group.add_argument(name, type=whole_number(1, 2**31 - 1), metavar="N", help=meaning)
    group.add_argument("--overlong", choices=get_args(Overlong), help="for examples beyond --max-length")

    add_mix_flags(parser)

    flag = (group := parser.add_argument_group("reading")).add_argument
    flag("--columns", action="add_up", nargs="+", metavar="COLUMN", help="only these")
    flag(
        "--end-of-text-id", type=whole_number(0, 2**63 - 1), metavar="ID", help="ends examples of bare tokens"
    )
    flag("--dtype", choices=("uint8", "uint16", "uint32", "int16", "int32", "int64"), help="of bare tokens")
    add_role_flag(group)


def _check_flags(arguments: argparse.Namespace) -> None:
    if arguments.overlong not in (None, "error") and arguments.max_length is None:
        refuse_flags(f"--overlong {arguments.overlong} needs --max-length")
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        refuse_flags(f"--plot {arguments.plot} must end in one of {', '.join(_PICTURES)}")


def _check_plot(file: Path) -> None:
    if find_spec("matplotlib") is None:
        refuse("--plot", "this needs matplotlib; pip install 'snugbatch[plot]'")
    if not file.parent.is_dir():
        refuse(f"--plot {file}", f"there is no folder {file.parent}")


def _open(arguments: argparse.Namespace, roles: Roles, path: Path) -> Corpus:
    columns = arguments.columns
    is_bare = arguments.end_of_text_id is not None or arguments.dtype is not None
    if not is_bare and format_of(path) in TABLE_FORMATS:
        corpus = corpus_of(read_parts(path, columns, roles), columns, roles, check_sequences)
    else:
        corpus = load(path, end_of_text_id=arguments.end_of_text_id, dtype=arguments.dtype)
        corpus = declared(corpus, path, columns, roles)
    if "sequence" not in corpus.roles.values():
        remedy = "for other ids, or frames with time first, give --role COLUMN=sequence"
        refuse(path, f"there is no column input_ids, only {listed(corpus.columns)}; {remedy}")
    if len(corpus) == 0:
        refuse(path, "there is no example in it")
    return corpus


def _statistics(lengths: NDArray[np.int64]) -> dict[str, float]:
    percents = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    values = np.percentile(lengths, list(percents.values()), method="inverted_cdf").tolist()
    totals = {"tokens": int(lengths.sum()), "mean": float(lengths.mean())}
    return totals | dict(zip(percents, values, strict=True))


def _keywords(options: dict[str, Any]) -> str:
    """The options, as they are typed in Python."""
    words = {
        name: json.dumps(value, ensure_ascii=False) if isinstance(value, str | dict) else value
        for name, value in options.items()
    }
    words |= {"objective": "snugbatch.Seq2Seq()"} if "objective" in options else {}
    return ", ".join(f"{name}={value}" for name, value in words.items())


def _as_json(outcome: Outcome) -> dict[str, Any]:
    options = {name: "Seq2Seq" if name == "objective" else value for name, value in outcome.options.items()}
    return asdict(outcome) | {"options": options}


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _lengths_table(statistics: dict[str, dict[str, float]]) -> list[str]:
    rows = [["Lengths", *next(iter(statistics.values()))]]
    for name, figures in statistics.items():
        rows.append([name, *(f"{x:,.1f}" if key == "mean" else f"{x:,}" for key, x in figures.items())])
    return _table(rows)


def _mates_text(outcome: Outcome) -> str:
    if outcome.repeated_batch_mates is None:
        return "-"
    percent = 100 * outcome.repeated_batch_mates
    figure = "<0.01%" if 0 < percent < 0.005 else f"{percent:.2f}%"
    return ("*" if outcome.repeated_batch_mates_sample else "") + figure


def _strategies_table(outcomes: Sequence[Outcome]) -> list[str]:
    rows = [["Strategy", "efficiency", "fewer cells", "batches", "shapes", "repeated batch-mates"]]
    for outcome in outcomes:
        report = outcome.report
        fewer = outcomes[0].report.cells / max(report.cells, 1)
        counts = [f"{report.batches:,}", f"{report.shapes:,}"]
        rows.append(
            [outcome.title, f"{report.efficiency:.1%}", f"{fewer:.2f}x", *counts, _mates_text(outcome)]
        )
    legend = "Efficiency is real tokens over cells."
    if "weights" in outcomes[0].options:  # Its epochs have other examples.
        rows = [row[:-1] for row in rows]
    else:
        legend += " Repeated batch-mates share a batch again in the next epoch."
    lines = [*_table(rows), "", legend]
    if sample := outcomes[0].repeated_batch_mates_sample:
        lines.append(f"* Among {sample:,} examples drawn at random, so the whole corpus repeats less.")
    report = outcomes[0].report
    each = "Each strategy" + (" but concatenated" if outcomes[-1].name == "concatenated" else "")
    if report.dropped_examples:
        examples = counted(report.dropped_examples, "example")
        lines.append(f"{each} drops {examples}, with {counted(report.dropped_tokens, 'token')}.")
    if report.truncated_tokens:
        lines.append(f"{each} truncates {counted(report.truncated_tokens, 'token')}.")
    return lines


def _text(
    title: str, facts: dict[str, Any], sequences: Sequences, roles: Roles, outcomes: Sequence[Outcome]
) -> list[str]:
    memory = facts["gpu_bytes"]
    width = max(len(outcome.title) for outcome in outcomes)
    declaring = f"In Python: corpus = corpus.with_roles({json.dumps(roles, ensure_ascii=False)})"
    return [
        f"{title}: {counted(facts['examples'], 'example')}, with the columns {listed(facts['columns'])}",
        f"GPU memory: {in_bytes(memory['corpus'])} for the corpus, "
        f"and at most {in_bytes(memory['planning'])} to plan an epoch",
        *sequences.describe(),
        "",
        *([*_table(source_rows(facts["sources"])), ""] if "sources" in facts else []),
        *_lengths_table(facts["lengths"]),
        "",
        *_strategies_table(outcomes),
        "",
        *([declaring] if roles else []),
        "Options for snugbatch.Loader(corpus, ...):",
        *(f"{outcome.title.ljust(width)}  {_keywords(outcome.options)}" for outcome in outcomes),
        *(["", _KEEP_APART] if any("layout" in outcome.options for outcome in outcomes) else []),
    ]


def _planning_bytes(sequences: Sequences, options: dict[str, Any], drawn: int) -> int:
    """`drawn` is the examples of an epoch, which are all that a mix plans."""
    size = len(sequences.corpus)
    pieces, further = size, len(sequences.lengths) - 1
    if options.get("overlong") == "split":  # Each part is planned like an example.
        parts = -(-next(iter(sequences.lengths.values())) // options["max_length"])
        pieces, further = int(np.maximum(parts, 1).sum()), 1
    planning = pieces * (_PLANNING_BYTES + further * _FURTHER_SEQUENCE_BYTES)
    planning += size * len(sequences.padding) * _PADDED_SEQUENCE_BYTES
    return planning * drawn // size if "weights" in options else planning


def run(arguments: argparse.Namespace) -> None:
    path = arguments.corpus
    _check_flags(arguments)
    (weights, shards), roles = mix_from(arguments), roles_from(arguments)
    if arguments.plot:
        _check_plot(arguments.plot)
    open_one = partial(_open, arguments, roles)
    sources = {name: concat(map(open_one, paths)) for name, paths in shards.items()}
    corpus = concat(sources) if sources else open_one(path)
    sequences = sequences_of(corpus)
    lengths = sequences.lengths
    flags = {name: getattr(arguments, name) for name in (*_LOADER_FLAGS, *_MIX_FLAGS)}
    given = {name: value for name, value in ({"weights": weights} | flags).items() if value}
    ways = list(strategies(sequences, given))
    with tqdm(ways, "Planning", unit=" strategies", disable=None, leave=False, delay=1) as progress:
        outcomes = [measure(sequences.corpus, name, options) for name, options in progress]

    planning = _planning_bytes(sequences, given, outcomes[0].report.examples)
    facts: dict[str, Any] = {
        "examples": len(corpus),
        "columns": corpus.columns,
        "lengths": {name: _statistics(each) for name, each in lengths.items()},
        "stored_padding": sequences.padding,
        "gpu_bytes": {"corpus": corpus._data.narrowed_nbytes(), "planning": planning},
    }
    if sources:
        facts["sources"] = describe_sources(sequences, outcomes[0])
    if arguments.plot:
        from .plot import draw  # Matplotlib is optional, and slow to import.

        try:
            draw("The mix" if sources else path.resolve().name, lengths, outcomes).savefig(arguments.plot)
        except OSError as error:  # A failed write names no file.
            refuse(f"--plot {arguments.plot}", error.strerror or str(error))
    if arguments.json:
        print(json.dumps(facts | {"strategies": [_as_json(outcome) for outcome in outcomes]}, indent=2))
    else:
        print(*_text("The mix" if sources else str(path), facts, sequences, roles, outcomes), sep="\n")
