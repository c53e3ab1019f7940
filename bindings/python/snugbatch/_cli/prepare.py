"""`snugbatch prepare`: its flags, and what it prints."""

import argparse
import codecs
import io
import shlex
from pathlib import Path
from typing import get_args

import numpy as np

from .. import _core
from .._corpus import Corpus
from .._files import load, read_label_names, save
from .._reading import open_sources
from .._reading.common import Source, counted, listed, refuse
from .._reading.delimited import Quotes, TextOptions
from .._reading.progress import showing_progress, start_progress
from . import from_text
from .common import add_role_flag, in_bytes, refuse_flags, roles_from
from .from_tokens import read_tokenized
from .labels import Labels, LabelType
from .scratch import exiting_on_signals, remove_abandoned, scratch_folder
from .sequences import sequences_of
from .tokenizing import Encoder, Second

SUMMARY = "Tokenizes text and labels, or converts tokenized data, into a corpus folder."

_NEEDS = {
    "text": "tokenizer",
    "end_of_text": "tokenizer",
    "special_tokens_once": "tokenizer",
    "one_per_line": "tokenizer",
    "separator": "text",
    "quotes": "text",
    "no_header": "text",
    "pair": "text",
    "target": "text",
    "completion": "text",
    "after_prompt": "completion",
    "label_type": "label",
    "label_names": "label",
    "labels_from": "label",
}
_CLASHES = (("label", "target"), ("label", "completion"), ("columns", "tokenizer"), ("role", "tokenizer"))


def _unescaped(text: str) -> str:
    """A tab or a newline is awkward to type in a shell."""
    return text.replace("\\t", "\t").replace("\\n", "\n")


def _separator(text: str) -> str:
    separator = "\t" if text == "tab" else _unescaped(text)
    if len(separator) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} must be one character or 'tab', and no quote or line end")
    return separator


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding that Python knows") from None
    return codecs.lookup(name).name


def add_flags(parser: argparse.ArgumentParser) -> None:
    formats = (
        "TSV, CSV, JSON Lines, Parquet, a save_to_disk folder or plain lines; several are joined in order"
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=formats)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")

    flag = (group := parser.add_argument_group("text")).add_argument
    flag("--tokenizer", metavar="NAME", help="a hub name, a tokenizer.json or a folder; none if FILE has ids")
    flag(
        "--text",
        action="append",
        metavar="COLUMN",
        help="the text, source or prompt; repeat it to join columns; without it, each line is an example",
    )
    flag("--between-texts", type=_unescaped, metavar="TEXT", help=r"joins those columns (default: '\n')")
    flag("--end-of-text", metavar="TOKEN", help="ends every sequence, such as '<|endoftext|>'")
    flag(
        "--special-tokens-once",
        action="store_true",
        default=None,
        help="add no start or end token that the text already has",
    )
    second = group.add_mutually_exclusive_group().add_argument
    second("--pair", metavar="COLUMN", help="a second text in the same sequence, as BERT takes pairs")
    second("--target", metavar="COLUMN", help="a text that becomes `labels`, for Seq2Seq")
    second(
        "--completion", metavar="COLUMN", help="follows the prompt, and adds `prompt_length`, for CausalLM"
    )
    flag("--after-prompt", type=_unescaped, metavar="TEXT", help=r"goes before the completion, such as '\n'")

    (group := parser.add_argument_group("labels")).add_argument(
        "--label", metavar="COLUMN", help="an integer, a float or a name for each example"
    )
    flag = group.add_mutually_exclusive_group().add_argument
    flag("--label-type", choices=get_args(LabelType), help="by default, what the labels look like")
    flag("--label-names", action="extend", nargs="+", metavar="NAME", help="the classes in order of id")
    flag("--labels-from", type=Path, metavar="DIR", help="take the label names or type of this corpus")

    flag = (group := parser.add_argument_group("reading")).add_argument
    flag("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="of text files (default: utf-8)")
    flag("--separator", type=_separator, metavar="CHAR", help="between fields; by default, as in the header")
    flag("--quotes", choices=get_args(Quotes), help="whether quotes enclose fields, or are part of the text")
    flag("--no-header", action="store_true", default=None, help="columns go by number, from 1")
    flag("--one-per-line", action="store_true", default=None, help="even if it looks like FASTA or the like")
    flag("--columns", action="extend", nargs="+", metavar="COLUMN", help="of tokenized data, keep only these")
    add_role_flag(group)


def _check_flags(arguments: argparse.Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None}
    needs = _NEEDS | ({"label": "text"} if "tokenizer" in given else {})
    for name, needed in needs.items():
        if name in given and needed not in given:
            refuse_flags(f"--{name} needs --{needed}".replace("_", "-"))
    for one, other in _CLASHES:
        if {one, other} <= given:
            refuse_flags(f"--{one} cannot go with --{other}")
    if "between_texts" in given and len(arguments.text or ()) < 2:
        refuse_flags("--between-texts needs --text more than once")


def _label_type_of(folder: Path) -> LabelType:
    roles = load(folder).roles if any(folder.glob("*.offsets.npy")) else {}
    names = [name for name, role in roles.items() if role == "labels"]
    names = [name for name in names if not (folder / f"{name}.offsets.npy").exists()]
    if not names:
        refuse(f"--labels-from {folder}", "this is not a corpus folder with a label for each example")
    file = folder / f"{'label' if 'label' in names else names[0]}.npy"
    return "float" if np.load(file, mmap_mode="r").dtype.kind == "f" else "integer"


def _labels(arguments: argparse.Namespace) -> Labels | None:
    if arguments.label is None:
        return None
    if arguments.labels_from is None:
        return Labels(arguments.label, arguments.label_type, arguments.label_names)
    names = read_label_names(arguments.labels_from)
    return Labels(arguments.label, "name" if names else _label_type_of(arguments.labels_from), names)


def _undeclared(corpus: Corpus) -> list[str]:
    lines = []
    declared = corpus._data.roles(True)
    for name in corpus.columns:
        if name not in declared and (role := _core.role_suggested_by(name)):
            flag = f"--role {shlex.quote(f'{name}={role}')}"
            lines.append(f"Warning: {name!r} has no role, so CausalLM() will not apply it; give {flag}")
    return lines


def _write_tokenized(arguments: argparse.Namespace, labels: Labels | None) -> list[str]:
    roles = roles_from(arguments)
    with showing_progress():
        corpus, empty_rows, left_out = read_tokenized(
            arguments.files, arguments.columns, roles, labels, arguments.encoding
        )
        has_tokens = len(corpus) > 0 and "sequence" in corpus.roles.values()
        notes = sequences_of(corpus).describe() if has_tokens else []
        lines = _save(corpus, arguments.output, labels, empty_rows) + notes + _undeclared(corpus)
    if left_out:
        lines.append(f"Left out {counted(len(left_out), 'column')}: {listed(left_out)}.")
    if left_out and arguments.columns is None:
        lines.append("A column that starts with text is not kept, unless --label names it.")
    return lines


def _open_texts(arguments: argparse.Namespace, texts: from_text.TextColumns) -> list[Source]:
    columns = (texts.names if arguments.text else []) + ([] if arguments.label is None else [arguments.label])
    options = TextOptions(
        encoding=arguments.encoding,
        separator=arguments.separator,
        quotes=arguments.quotes,
        header=not arguments.no_header,
        label=arguments.label,
        one_per_line=bool(arguments.one_per_line),
    )
    return [source for path in arguments.files for source in open_sources(path, columns, options)]


def _write_text(arguments: argparse.Namespace, labels: Labels | None) -> list[str]:
    second = next((each for each in get_args(Second) if getattr(arguments, each) is not None), None)
    between = "\n" if arguments.between_texts is None else arguments.between_texts
    texts = from_text.TextColumns(arguments.text or ["text"], second and getattr(arguments, second), between)
    once = bool(arguments.special_tokens_once)
    # Beside the output, since the system's temporary folder may be too small.
    with scratch_folder(arguments.output.resolve().parent) as scratch:
        encoder = Encoder(
            arguments.tokenizer, second, arguments.end_of_text, arguments.after_prompt or "", once
        )
        with showing_progress():
            sources = _open_texts(arguments, texts)
            tally = from_text.check(sources, texts, labels)
        from_text.tokenize(sources, texts, encoder, labels, tally, scratch)
        # The other columns have their roles by their names.
        roles = {"prompt_length": "prompt_length"} if second == "completion" else {}
        corpus = load(scratch).with_roles(roles)._name_labels(labels.names if labels else None)
        lines = _save(corpus, arguments.output, labels, tally.empty_rows)

    if tally.doubled and not once:
        lines.append(
            f"Warning: the text of {counted(tally.doubled, 'example')} already has a token that the "
            f"tokenizer adds, so the token comes twice; the first is {tally.first_doubled}. "
            "--special-tokens-once keeps only one."
        )
    if tally.empty_texts:
        kept = counted(tally.empty_texts, "example")
        lines.append(f"Kept {kept} with an empty text; the first is at {tally.first_empty_text}.")
    if not encoder.adds_tokens and second == "pair":
        lines.append("This tokenizer puts no token between the texts of a pair.")
    elif not encoder.adds_tokens and arguments.end_of_text is None and not labels:
        lines.append(f"This tokenizer marks no end of text, but --end-of-text can{encoder.special_tokens()}.")
    if second == "target":
        lines.append("Load it with objective=snugbatch.Seq2Seq().")
    if second == "completion":
        lines.append("Load it with objective=snugbatch.CausalLM(), which gives the prompts no labels.")
    return lines


def _save(corpus: Corpus, folder: Path, labels: Labels | None, empty_rows: int) -> list[str]:
    if len(corpus) == 0:
        refuse(folder, "nothing was written, since the input has no example")
    written = folder.resolve()  # Before saving, which may replace the working directory.
    start_progress(f"Writing {folder}")
    save(corpus, written)
    size = in_bytes(sum(file.stat().st_size for file in written.iterdir()))
    lines = [f"Wrote {counted(len(corpus), 'example')} to {folder} ({size})."]
    declared = corpus._data.roles(True)
    for name in corpus.columns:
        if (offsets := written / f"{name}.offsets.npy").exists():
            tokens = int(np.load(offsets, mmap_mode="r")[-1])
            what = f"{counted(tokens, 'token')}, {tokens / len(corpus):.1f} an example"
        elif name == "label" and (labels or corpus.label_names):
            what = labels.describe() if labels else f"ids of {listed(corpus.label_names or ())}"
        else:
            what = "one entry for each example"
        lines.append(f"  {name}: {what}" + (f", with the role {declared[name]}" if name in declared else ""))
    if corpus.label_names and "label" not in corpus.columns:
        lines.append(f"The labels are ids of {listed(corpus.label_names)}.")
    if empty_rows:
        lines.append(f"Skipped {counted(empty_rows, 'empty row')}.")
    return lines


def run(arguments: argparse.Namespace) -> None:
    _check_flags(arguments)
    _core.check_destination(arguments.output)  # Fail now, not after tokenizing.
    labels = _labels(arguments)
    sorts_names = labels is not None and labels.names is None
    write = _write_tokenized if arguments.tokenizer is None else _write_text
    with exiting_on_signals():
        remove_abandoned(arguments.output.resolve().parent)
        lines = write(arguments, labels)
    if sorts_names and labels and labels.names:
        lines.append(
            f"Give other splits the same ids with --labels-from {shlex.quote(str(arguments.output))}"
        )
    print(*lines, sep="\n")
