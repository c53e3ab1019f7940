"""`snugbatch prepare`: chooses the way to read the input, saves the corpus, and says what it did."""

import argparse
import shlex
from pathlib import Path
from typing import get_args

import numpy as np

from .. import _core
from .._corpus import Corpus
from .._files import load, read_label_names, save
from .._reading import open_parallel_source, open_sources, open_tagged_sources
from .._reading.common import Roles, Source, counted, listed, refuse
from .._reading.delimited import TextOptions
from .._reading.progress import showing_progress, start_progress
from . import from_chats, from_text, from_words
from .chats import OTHER_COLUMNS
from .common import in_bytes, roles_from
from .from_tokens import read_tokenized
from .labels import Labels, LabelType
from .prepare_flags import add_flags, check_flags
from .scratch import exiting_on_signals, remove_abandoned, scratch_folder
from .sequences import sequences_of
from .templates import ChatEncoder
from .tokenizing import Encoder, Second, WordEncoder
from .writing import Tally

__all__ = ["SUMMARY", "add_flags", "run"]

SUMMARY = "Tokenizes text, chats or tagged words, or converts tokenized data, into a corpus folder."


def _label_type_of(folder: Path, per_token: bool) -> LabelType:
    roles = load(folder).roles if any(folder.glob("*.offsets.npy")) else {}
    names = [name for name, role in roles.items() if role == "labels"]
    names = [name for name in names if (folder / f"{name}.offsets.npy").exists() == per_token]
    if not names:
        each = "token" if per_token else "example"
        refuse(f"--labels-from {folder}", f"this is not a corpus folder with a label for each {each}")
    file = folder / f"{'label' if 'label' in names else names[0]}.npy"
    return "float" if np.load(file, mmap_mode="r").dtype.kind == "f" else "integer"


def _labels(arguments: argparse.Namespace) -> Labels | None:
    per_token, folder = arguments.tags is not None, arguments.labels_from
    column = arguments.tags if per_token else arguments.label
    if column is None:
        return None
    if folder is None:
        return Labels(column, arguments.label_type, arguments.label_names)
    names = read_label_names(folder)
    return Labels(column, "name" if names else _label_type_of(folder, per_token), names)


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


def _text_options(arguments: argparse.Namespace) -> TextOptions:
    return TextOptions(
        encoding=arguments.encoding,
        separator=arguments.separator,
        quotes=arguments.quotes,
        header=not arguments.no_header,
        label=arguments.label,
        one_per_line=arguments.one_per_line,
    )


def _save_scratch(
    scratch: Path, folder: Path, roles: Roles, labels: Labels | None, tally: Tally
) -> list[str]:
    """`roles` is for the columns that do not have theirs by name."""
    corpus = load(scratch).with_roles(roles)._name_labels(labels.names if labels else None)
    lines = _save(corpus, folder, labels, tally.empty_rows)
    if tally.empty_texts.count:
        kept = counted(tally.empty_texts.count, "example")
        lines.append(f"Kept {kept} with an empty text; the first is at {tally.empty_texts.first}.")
    return lines


def _write_chats(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    encoder = ChatEncoder(arguments.tokenizer, arguments.chat_template)
    columns, options = [arguments.messages], _text_options(arguments)
    with showing_progress():
        sources = [
            each for path in arguments.files for each in open_sources(path, columns, options, OTHER_COLUMNS)
        ]
        tally = from_chats.check(sources)
    notes = from_chats.tokenize(sources, encoder, tally.examples, scratch)
    return _save_scratch(scratch, arguments.output, {from_chats.MASK: "loss_mask"}, None, tally) + notes


def _write_words(arguments: argparse.Namespace, labels: Labels, scratch: Path) -> list[str]:
    encoder, words, options = WordEncoder(arguments.tokenizer), arguments.words, _text_options(arguments)
    with showing_progress():
        sources = [
            each
            for path in arguments.files
            for each in open_tagged_sources(path, words, labels.column, options)
        ]
        tally = from_words.check(sources, words, labels)
    lost = from_words.tokenize(sources, encoder, labels, tally.examples, scratch)
    lines = _save_scratch(scratch, arguments.output, {}, labels, tally)
    if lost.count:
        lines.append(
            f"Warning: the tokenizer makes no token of {counted(lost.count, 'word')}, whose tags are "
            f"therefore left out; the first is {lost.first}."
        )
    return lines


def _open_texts(arguments: argparse.Namespace, texts: from_text.TextColumns) -> list[Source]:
    options = _text_options(arguments)
    if arguments.target and not arguments.text:
        pairs = zip(arguments.files, arguments.target, strict=True)
        return [open_parallel_source(path, Path(target), options) for path, target in pairs]
    columns = (texts.names if arguments.text else []) + ([] if arguments.label is None else [arguments.label])
    return [source for path in arguments.files for source in open_sources(path, columns, options)]


def _write_text(arguments: argparse.Namespace, labels: Labels | None, scratch: Path) -> list[str]:
    second = next((each for each in get_args(Second) if getattr(arguments, each) is not None), None)
    column = arguments.target[0] if arguments.target else second and getattr(arguments, second)
    between = "\n" if arguments.between_texts is None else arguments.between_texts
    texts = from_text.TextColumns(arguments.text or ["text"], column, between)
    once, words = arguments.special_tokens_once, arguments.word_starts
    encoder = Encoder(
        arguments.tokenizer, second, arguments.end_of_text, arguments.after_prompt or "", once, words
    )
    with showing_progress():
        sources = _open_texts(arguments, texts)
        tally = from_text.check(sources, texts, labels)
    doubled = from_text.tokenize(sources, texts, encoder, labels, tally.examples, scratch)
    roles = {"prompt_length": "prompt_length"} if second == "completion" else {}
    lines = _save_scratch(scratch, arguments.output, roles, labels, tally)

    if doubled.count and not once:
        lines.append(
            f"Warning: the text of {counted(doubled.count, 'example')} already has a token that the "
            f"tokenizer adds, so the token comes twice; the first is {doubled.first}. "
            "--special-tokens-once keeps only one."
        )
    if not encoder.adds_tokens and second == "pair":
        lines.append("This tokenizer puts no token between the texts of a pair.")
    elif not encoder.adds_tokens and arguments.end_of_text is None and not labels:
        lines.append(f"This tokenizer marks no end of text, but --end-of-text can{encoder.special_tokens()}.")
    if words:
        lines.append('Load it with objective=snugbatch.MaskedLM(..., word_starts="word_starts").')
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
    if labels and "label" not in corpus.columns:
        lines.append(f"The tags are {labels.describe()}.")
    elif corpus.label_names and "label" not in corpus.columns:
        lines.append(f"The labels are ids of {listed(corpus.label_names)}.")
    if empty_rows:
        lines.append(f"Skipped {counted(empty_rows, 'empty row')}.")
    return lines


def _write(arguments: argparse.Namespace, labels: Labels | None) -> list[str]:
    if arguments.tokenizer is None:
        return _write_tokenized(arguments, labels)
    # Beside the output, since the system's temporary folder may be too small.
    with scratch_folder(arguments.output.resolve().parent) as scratch:
        if arguments.messages is not None:
            return _write_chats(arguments, scratch)
        if labels and arguments.words is not None:
            return _write_words(arguments, labels, scratch)
        return _write_text(arguments, labels, scratch)


def run(arguments: argparse.Namespace) -> None:
    check_flags(arguments)
    _core.check_destination(arguments.output)  # Fail now, not after tokenizing.
    labels = _labels(arguments)
    sorts_names = labels is not None and labels.names is None
    with exiting_on_signals():
        remove_abandoned(arguments.output.resolve().parent)
        lines = _write(arguments, labels)
    if sorts_names and labels and labels.names:
        lines.append(
            f"Give other splits the same ids with --labels-from {shlex.quote(str(arguments.output))}"
        )
    print(*lines, sep="\n")
