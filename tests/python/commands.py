"""What the tests of the command line share."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from snugbatch._cli import main

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[END]", *"abcdefgh"]
CLS, SEP, END = 1, 2, 3
TEXT = ("--tokenizer", "bert.json", "--text", "text")
LABELLED = (*TEXT, "--label", "label")


def word_tokenizer(template=True):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:4])
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", CLS), ("[SEP]", SEP)]
        )
    return tokenizer


def ids(text):
    return [WORDS.index(word) for word in text.split()]


def json_lines_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def stored(folder, column="input_ids"):
    """A column of a corpus folder as lists, read by NumPy alone."""
    values = np.load(Path(folder) / f"{column}.npy")
    offsets = Path(folder) / f"{column}.offsets.npy"
    if not offsets.exists():
        return values.tolist()
    return [row.tolist() for row in np.split(values, np.load(offsets)[1:-1])]


def succeed(capsys, *arguments):
    """What the command prints."""
    status = main([str(each) for each in arguments])
    printed = capsys.readouterr()
    assert (status, printed.err) == (0, "")
    return printed.out


def fail(capsys, *arguments, status=1):
    """The command's one line of complaint."""
    assert main([str(each) for each in arguments]) == status
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.startswith("snugbatch")
    assert printed.err.count("\n") == 1
    return printed.err


def folder_with_tokenizers(tmp_path, monkeypatch):
    """For a fixture: the working directory."""
    monkeypatch.chdir(tmp_path)
    word_tokenizer().save("bert.json")
    word_tokenizer(template=False).save("gpt.json")
    return tmp_path


def preparer(capsys):
    """For a fixture: a function that runs `prepare` on a file with this content."""

    def run(content, *flags, name="x.tsv", expect=succeed):
        Path(name).write_text(content)
        return expect(capsys, "prepare", name, "-o", "out", *flags)

    return run
