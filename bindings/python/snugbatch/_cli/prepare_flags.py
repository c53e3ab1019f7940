"""The flags of `snugbatch prepare`, and which of them go together."""

import argparse
import codecs
import io
from pathlib import Path
from typing import get_args

from .._reading.delimited import Quotes
from .common import add_role_flag, refuse_flags
from .labels import LabelType

# Each flag needs one of the flags after it.
_NEEDS = {
    **dict.fromkeys(("text", "messages", "words"), ("tokenizer",)),
    **dict.fromkeys(("end_of_text", "special_tokens_once", "word_starts", "one_per_line"), ("tokenizer",)),
    **dict.fromkeys(("separator", "quotes", "no_header"), ("text", "messages")),
    **dict.fromkeys(("pair", "completion"), ("text",)),
    **dict.fromkeys(("label_type", "label_names", "labels_from"), ("label", "tags")),
    "target": ("tokenizer",),
    "after_prompt": ("completion",),
    "chat_template": ("messages",),
    "tags": ("words",),
}
_OF_TEXTS = ("text", "target", "label", "end_of_text", "special_tokens_once", "word_starts")
_CLASHES = {
    "messages": ("words", *_OF_TEXTS),
    "words": (*_OF_TEXTS, "one_per_line"),
    "label": ("target", "completion"),
    "word_starts": ("target", "completion"),  # MaskedLM takes neither.
    "columns": ("tokenizer",),
    "role": ("tokenizer",),
}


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
    formats = "TSV, CSV, JSON, Parquet, a save_to_disk folder, CoNLL or lines; several are joined in order"
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=formats)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")

    flag = (group := parser.add_argument_group("text")).add_argument
    flag("--tokenizer", metavar="NAME", help="a hub name, a tokenizer.json or a folder; none if FILE has ids")
    flag(
        "--text",
        action="add_up",
        metavar="COLUMN",
        help="the text, source or prompt; repeat it to join columns; without it, each line is an example",
    )
    flag("--between-texts", type=_unescaped, metavar="TEXT", help=r"joins those columns (default: '\n')")
    flag("--end-of-text", metavar="TOKEN", help="ends every sequence, such as '<|endoftext|>'")
    flag("--special-tokens-once", action="store_true", help="add no start or end token that the text has")
    flag("--word-starts", action="store_true", help="add `word_starts`, to mask whole words")
    second = group.add_mutually_exclusive_group().add_argument
    second("--pair", metavar="COLUMN", help="a second text in the same sequence, as BERT takes pairs")
    second(
        "--target",
        action="append",
        metavar="COLUMN",
        help="a text that becomes `labels`, for Seq2Seq; without --text, a file of lines for each FILE",
    )
    second(
        "--completion", metavar="COLUMN", help="follows the prompt, and adds `prompt_length`, for CausalLM"
    )
    flag("--after-prompt", type=_unescaped, metavar="TEXT", help=r"goes before the completion, such as '\n'")

    flag = parser.add_argument_group("chats").add_argument
    flag("--messages", metavar="COLUMN", help="in OpenAI's or ShareGPT's form; only the assistant is learned")
    flag("--chat-template", type=Path, metavar="FILE", help="a Jinja file, in place of the model's template")

    flag = parser.add_argument_group("words with tags").add_argument
    flag("--words", metavar="COLUMN", help="a list of words; in CoNLL, the column's number, from 1")
    flag("--tags", metavar="COLUMN", help="a tag for each word, which its first token gets in `labels`")

    (group := parser.add_argument_group("labels")).add_argument(
        "--label", metavar="COLUMN", help="an integer, a float or a name for each example"
    )
    flag = group.add_mutually_exclusive_group().add_argument
    flag("--label-type", choices=get_args(LabelType), help="by default, what the labels look like")
    flag("--label-names", action="add_up", nargs="+", metavar="NAME", help="the classes in order of id")
    flag("--labels-from", type=Path, metavar="DIR", help="take the label names or type of this corpus")

    flag = (group := parser.add_argument_group("reading")).add_argument
    flag("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="of text files (default: utf-8)")
    flag("--separator", type=_separator, metavar="CHAR", help="between fields; by default, as in the header")
    flag("--quotes", choices=get_args(Quotes), help="whether quotes enclose fields, or are part of the text")
    flag("--no-header", action="store_true", help="columns go by number, from 1")
    flag("--one-per-line", action="store_true", help="even if it looks like FASTA or the like")
    flag("--columns", action="add_up", nargs="+", metavar="COLUMN", help="of tokenized data, keep only these")
    add_role_flag(group)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check_values(arguments: argparse.Namespace) -> None:
    texts, targets, files = arguments.text or (), arguments.target or (), arguments.files
    if arguments.between_texts is not None and len(texts) < 2:
        refuse_flags("--between-texts needs --text more than once")
    if texts and len(set(targets)) > 1:
        refuse_flags("--target is given twice, but with --text it takes one column")
    if targets and not texts and len(targets) != len(files):
        counts = f"there are {len(targets)} for {len(files)}"
        refuse_flags(f"without --text, each FILE needs a --target file of its own, but {counts}")
    if arguments.words is not None and arguments.tags is None:
        refuse_flags("--words needs --tags")
    if arguments.words is not None and arguments.words == arguments.tags:
        refuse_flags("--words and --tags name the same column")
    if arguments.tags is not None and arguments.label_type == "float":
        refuse_flags("--tags cannot go with --label-type float")


def check_flags(arguments: argparse.Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value not in (None, False)}
    for name, others in _CLASHES.items():
        for other in others:
            if {name, other} <= given:
                refuse_flags(f"{_flag(name)} cannot go with {_flag(other)}")
    for name, needed in (_NEEDS | ({"label": ("text",)} if "tokenizer" in given else {})).items():
        if name in given and given.isdisjoint(needed):
            refuse_flags(f"{_flag(name)} needs {' or '.join(map(_flag, needed))}")
    _check_values(arguments)
