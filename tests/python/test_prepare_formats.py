"""JSON arrays, parallel text, and the files that no reader takes."""

import gzip
import json
import lzma
import os
from pathlib import Path

import numpy as np
import pytest
from commands import TEXT, fail, folder_with_tokenizers, ids, preparer, stored, succeed

import snugbatch
from snugbatch._cli.writing import ColumnWriter
from snugbatch._reading import json_records
from snugbatch._reading.json_records import JsonFile

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)

PARALLEL = ("--tokenizer", "gpt.json", "--target", "x.de")


def test_alpacas_array(prepare):
    records = [
        {"instruction": "a b", "input": "c", "output": "d"},
        {"instruction": "e", "input": "", "output": "f g"},
    ]
    flags = ("--text", "instruction", "--text", "input", "--completion", "output", "--after-prompt", r"\n")
    prepare(json.dumps(records, indent=4), "--tokenizer", "gpt.json", *flags, name="x.json")
    assert stored("out") == [ids("a b c d"), ids("e f g")]
    assert stored("out", "prompt_length") == [3, 1]


def test_a_tokenized_array(prepare):
    content = json.dumps([{"input_ids": [5, 6], "label": 1}, {"input_ids": [7], "label": 0}])
    prepare(content, name="x.json")
    assert (stored("out"), stored("out", "label")) == ([[5, 6], [7]], [1, 0])
    assert snugbatch.load("x.json").lengths().tolist() == [2, 1]
    Path("x.json").write_text('[{"input_ids": [5]},\n{"input_ids": [7], "label": 0}]')
    with pytest.raises(ValueError, match=r"x.json, item 0 counting from 0: column 'label' is null"):
        snugbatch.load("x.json")


@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"separators": ",:", "ensure_ascii": False}])
def test_an_array_may_be_laid_out_and_saved_in_any_way(style):
    values = ['],{"\\', "😀\ufeff" * 2**16, -1.5e-30, float("-inf"), None, True, [[], {}], 10**30]
    records = [{"a" * i: value} for i, value in enumerate(values * 3)] + [{}]
    text = "\ufeff \n" + json.dumps(records, **style).replace("\n", "\r\n") + "\n\n"
    Path("x.json.gz").write_bytes(gzip.compress(text.encode()))
    assert [record for *_, record in JsonFile(Path("x.json.gz"), None).entries()] == records


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('{"text": 5}]', "x.json, item 1 counting from 0: column 'text' has 5"),
        ('{"text":\n oops}]', "line 4: this is not JSON, at character 2: Expecting value"),
        ('{"text": "b', "line 3: this is not JSON, at character 10: Unterminated string"),
        ('{"text": "b"}\n{"text": "c"}]', "line 4: this is not JSON, at character 1: Expecting ','"),
        ('"b"]', "item 1 counting from 0: 'b' is not a JSON object"),
        ('{"text": "b"}]\n[{"text": "c"}]', "line 4: this is not JSON, at character 1: Extra data"),
        ('{"text": "' + "b" * 100 + '"}]', "its limit is 100 characters; `jq"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_in_an_array_is_named_with_its_place(prepare, monkeypatch, rest, message):
    monkeypatch.setattr(json_records, "_MOST_CHARACTERS_IN_AN_ARRAY", 100)
    assert message in prepare('[\n{"text": "a"},\n' + rest, *TEXT, name="x.json", expect=fail)


def test_other_json_is_told_the_way_out(prepare):
    assert "no example" in prepare(" [ ] ", *TEXT, name="x.json", expect=fail)
    assert "jq .data" in prepare('{\n "data": [{"text": "a"}]\n}', *TEXT, name="x.json", expect=fail)
    assert "name the file .json" in prepare('[{"text": "a"}]', *TEXT[:2], name="x.txt", expect=fail)


def test_parallel_text_stays_in_step(prepare):
    Path("x.de").write_bytes(b"\xef\xbb\xbfe\r\n\r\nf\r\ng h")
    said = prepare("a\u2028b\n\n\nc\n", *PARALLEL, name="x.en")
    assert stored("out") == [ids("a b"), [], ids("c")]
    assert stored("out", "labels") == [ids("e"), ids("f"), ids("g h")]
    assert "Skipped 1 empty row" in said
    assert "empty text; the first is at x.en and x.de, line 3" in said


def test_each_source_file_has_its_target_file(capsys):
    for name, line in {"x.en": "a", "x.de": "b", "y.en": "c", "y.de": "d"}.items():
        Path(name).write_text(line)
    command = ("prepare", "x.en", "y.en", "-o", "out", *PARALLEL)
    assert "there are 1 for 2" in fail(capsys, *command, status=2)
    succeed(capsys, *command, "--target", "y.de")
    assert (stored("out"), stored("out", "labels")) == ([ids("a"), ids("c")], [ids("b"), ids("d")])
    assert "takes one column" in fail(capsys, *command, "--target", "y.de", "--text", "a", status=2)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (b"a\n", "x.en: it has 2 lines, but x.de has 1"),
        (b"a\nb\n\n", "x.en: it has 2 lines, but x.de has 3"),
        (b"a\rb\n", "x.de, line 1: a carriage return"),
        (None, "--target x.de: there is no such file; to name a column, give --text"),
    ],
)
def test_files_that_are_out_of_step_are_refused(prepare, target, message):
    if target:
        Path("x.de").write_bytes(target)
    assert message in prepare("a\nb\n", *PARALLEL, name="x.en", expect=fail)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x.XLSX", "a spreadsheet; save the sheet as CSV"),
        ("x.csv.zip", "a zip archive; unpack it"),
        ("x.tar.gz", "a tar archive"),
        ("x.jsonl.xz", "`xz -d`"),
        ("-", "standard input"),
    ],
)
def test_a_file_that_no_reader_takes_is_named_by_its_type(capsys, name, message):
    if name != "-":
        Path(name).write_bytes(lzma.compress(b"a"))
    Path("x.en").write_text("a\n")
    for flags in ((), TEXT[:2], TEXT, (*TEXT[:2], "--words", "1", "--tags", "2")):
        assert message in fail(capsys, "prepare", name, "-o", "out", *flags)
    assert message in fail(capsys, "prepare", "x.en", "-o", "out", *TEXT[:2], "--target", name)
    assert message in fail(capsys, "inspect", name)


def test_a_pipe_is_told_the_way_out(capsys):
    os.mkfifo("pipe")
    assert "save it to a file" in fail(capsys, "prepare", "pipe", "-o", "out", *TEXT)


def test_a_failed_write_names_the_path(prepare, capsys):
    Path("ids.npy").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left.*ids\.npy"):
        ColumnWriter(Path()).append("ids", np.zeros(3))
    prepare("text\na\n", *TEXT)
    Path("plot.svg").symlink_to("/dev/full")
    assert "plot.svg: No space left" in fail(capsys, "inspect", "out", "--plot", "plot.svg")
