"""How `snugbatch prepare` turns labels into numbers."""

import json
import math
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from commands import (
    LABELLED,
    TEXT,
    fail,
    folder_with_tokenizers,
    preparer,
    stored,
    succeed,
)

import snugbatch

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)


def with_labels(*labels):
    return "text\tlabel\n" + "".join(f"a\t{label}\n" for label in labels)


def test_a_tab_in_a_text_invents_no_class(prepare):
    assert "line 3" in prepare("text\tlabel\tnote\na\tpos\t\nb\tc\tneg\t\n", *LABELLED, expect=fail)
    assert "line 2" in prepare("text\tmore\na\tb\t\n", *TEXT, "--pair", "more", expect=fail)
    assert "Wrote 2" in prepare("text\tlabel\na\tpos\t\nb\tneg\n", *LABELLED)


@pytest.mark.parametrize(
    ("written", "flags", "expected", "names"),
    [
        ([" 2", "-1", "0"], [], [2, -1, 0], None),
        (["1.0", "0e0"], [], [1, 0], None),
        (["1", "0.5"], [], [1.0, 0.5], None),
        (["1", "5"], ["--label-type", "float"], [1.0, 5.0], None),
        (["10", "9", "10"], ["--label-type", "name"], [1, 0, 1], ["9", "10"]),
        (["b ", "é", "a", "b"], [], [1, 2, 0, 1], ["a", "b", "é"]),
        (["Yes", "yes", "no"], ["--label-names", "yes", "maybe", "no"], [0, 0, 2], ["yes", "maybe", "no"]),
        (["b", "a"], ["--label-names", "b", "--label-names", "a"], [0, 1], ["b", "a"]),
        (["none", "all"], [], [1, 0], ["all", "none"]),
        (["A", "a", "a."], ["--label-names", "a", "a.", "A"], [2, 0, 1], ["a", "a.", "A"]),
        (["01", "02"], [], [1, 2], None),
        (["1", "1.0", "0.5"], [], [1.0, 1.0, 0.5], None),
        (["1", "0"], ["--label-names", "neg", "pos"], [1, 0], ["neg", "pos"]),
        (["1", "2"], ["--label-names", "1", "2"], [0, 1], ["1", "2"]),
    ],
)
def test_labels(prepare, written, flags, expected, names):
    prepare(with_labels(*written), *LABELLED, *flags)
    assert repr(stored("out", "label")) == repr(expected)
    assert snugbatch.load("out").label_names == names


@pytest.mark.parametrize(
    ("written", "flags", "message"),
    [
        (["1", ""], [], "every example needs a label"),
        (["1", "n/a"], [], "'n/a', which usually marks a missing value"),
        (["1", "x"], [], "'x', among numbers"),
        (["0.5", "inf"], [], "'inf', among numbers"),
        (["1", str(2**70)], [], "no 64-bit integer"),
        (["1", "1e39"], [], "no 32-bit float"),
        (["a", "0,5"], [], "may be a number"),
        (["pos", "pos."], [], "but earlier 'pos'"),
        (["pos", "Pos"], [], "but earlier 'pos'"),
        (["1", "0.5"], ["--label-type", "integer"], "no 64-bit integer"),
        (["a", "c"], ["--label-names", "a", "b"], "none of 'a', 'b'"),
        (["1", "0"], ["--label-names", "1", "2"], "none of '1', '2'"),
    ],
)
def test_doubtful_labels_are_refused(prepare, written, flags, message):
    complaint = prepare(with_labels(*written), *LABELLED, *flags, expect=fail)
    assert "x.tsv, line 3: column 'label'" in complaint
    assert message in complaint


def test_a_spreadsheets_total_is_no_example(prepare):
    assert "line 4: this row adds up" in prepare(with_labels(1, 2) + "Total\t3\n", *LABELLED, expect=fail)
    assert "Wrote 3 examples" in prepare(with_labels(1, 2) + "Total\t1\n", *LABELLED)


def test_the_word_total_can_be_an_example(prepare):
    prepare("text,label\na,1\nb,0\ntotal,1\nc,0\n", *LABELLED, name="x.csv")
    assert stored("out", "label") == [1, 0, 1, 0]
    assert "make it the first row" in prepare(with_labels(1, 2) + "total\t3\n", *LABELLED, expect=fail)
    prepare("text\tlabel\ntotal\t3\na\t1\nb\t2\n", *LABELLED)
    assert stored("out", "label") == [3, 1, 2]


def test_each_file_has_its_own_total(capsys):
    Path("x.tsv").write_text(with_labels(4, 5))
    Path("y.tsv").write_text(with_labels(1, 2) + "Total\t3\n")
    assert "y.tsv, line 4: this row adds" in fail(capsys, "prepare", "x.tsv", "y.tsv", "-o", "out", *LABELLED)


def test_another_split_gets_the_same_ids(prepare):
    assert "--labels-from out" in prepare(with_labels("c", "a", "b"), *LABELLED)
    Path("out").rename("train")
    prepare(with_labels("c", "b"), *LABELLED, "--labels-from", "train")
    assert (stored("out", "label"), snugbatch.load("out").label_names) == ([2, 1], ["a", "b", "c"])
    assert "not a corpus" in prepare(with_labels("c"), *LABELLED, "--labels-from", "nowhere", expect=fail)


@pytest.mark.parametrize(("train", "expected", "misfit"), [("0", [1, 2], "0.5"), ("0.5", [1.0, 2.0], "a")])
def test_another_split_gets_the_same_type(prepare, train, expected, misfit):
    prepare(with_labels(train), *LABELLED)
    Path("out").rename("train")
    prepare(with_labels("1", "2.0"), *LABELLED, "--labels-from", "train")
    assert repr(stored("out", "label")) == repr(expected)
    assert "line 2" in prepare(with_labels(misfit), *LABELLED, "--labels-from", "train", expect=fail)


def test_a_schema_gives_class_names_and_floats(capsys):
    dataset = datasets.Dataset.from_dict({"text": ["a"] * 3, "kind": [1, 0, -1], "score": [1.0, 2.0, 3.0]})
    pq.write_table(dataset.cast_column("kind", datasets.ClassLabel(names=["z", "y"])).data.table, "x.parquet")
    capsys.readouterr()
    for flags, expected, names in (
        (["kind"], [1, 0, -1], ["z", "y"]),
        (["kind", "--label-type", "name"], [1, 0, -1], ["z", "y"]),
        (["kind", "--label-names", "y", "z"], [0, 1, -1], ["y", "z"]),
        (["score"], [1.0, 2.0, 3.0], None),
    ):
        succeed(capsys, "prepare", "x.parquet", "-o", "out", *TEXT, "--label", *flags)
        assert (repr(stored("out", "label")), snugbatch.load("out").label_names) == (repr(expected), names)


@pytest.mark.parametrize(
    "mark", ["NULL", "null", "#N/A", "N/A", "NA", "None", "nan", "<NA>", r"\N", "#REF!", "?"]
)
def test_a_mark_of_a_missing_value_is_a_class_only_on_request(prepare, mark):
    content = with_labels("pos", mark, "pos")
    complaint = prepare(content, *LABELLED, expect=fail)
    assert f"line 3: column 'label' has {mark!r}" in complaint
    assert "--label-type name" in complaint
    for flags in (["--label-type", "name"], ["--label-names", mark, "pos"]):
        prepare(content, *LABELLED, *flags)
        assert (stored("out", "label"), snugbatch.load("out").label_names) == ([1, 0, 1], [mark, "pos"])


@pytest.mark.parametrize("code", ["01", "1e0"])
def test_two_spellings_of_a_number_wait_for_the_type(prepare, code):
    content = with_labels("1", "2", code)
    complaint = prepare(content, *LABELLED, expect=fail)
    assert f"line 4: column 'label' has {code!r}, but earlier '1'; give --label-type integer" in complaint
    prepare(content, *LABELLED, "--label-type", "integer")
    assert stored("out", "label") == [1, 2, 1]

    assert "--label-type name" in complaint
    prepare(content, *LABELLED, "--label-type", "name")
    names = snugbatch.load("out").label_names
    assert [names[label] for label in stored("out", "label")] == ["1", "2", code]


@pytest.mark.parametrize("spelling", [" 1", "1 ", "+1", "1.0", " 1.00"])
def test_spaces_signs_and_zero_decimals_leave_a_number_the_same(prepare, spelling):
    prepare(with_labels("1", "10", spelling), *LABELLED)
    assert repr(stored("out", "label")) == "[1, 10, 1]"


def test_punctuation_marks_are_different_names(prepare):
    prepare(with_labels(".", "...", "!"), *LABELLED)
    assert snugbatch.load("out").label_names == ["!", ".", "..."]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, math.nan], "nan, but every example needs a label"),
        (["a", math.inf], "inf, but every example needs a label"),
        ([0, True], "True, among numbers such as 0"),
        ([True, "a"], "'a', among numbers such as True"),
    ],
)
def test_json_labels_of_mixed_kinds(prepare, labels, message):
    content = "".join(json.dumps({"text": "a", "label": label}) + "\n" for label in labels)
    assert f"line 2: column 'label' has {message}" in prepare(content, *LABELLED, name="x.jsonl", expect=fail)
