"""`snugbatch prepare` on data that is already tokenized."""

import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import (
    fail,
    folder_with_tokenizers,
    json_lines_of,
    preparer,
    stored,
    succeed,
)

import snugbatch
from snugbatch._cli import main
from snugbatch._reading import arrow_files, json_columns

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet"])
def test_columns_that_are_left_out_are_named(capsys, name):
    records = [{"input_ids": [5], "Label": "pos", "score": "n/a", "n": 1}]
    Path("x.jsonl").write_text(json.dumps(records[0]) + "\n" + json.dumps(records[0] | {"score": 0.5}))
    pq.write_table(pa.Table.from_pylist(records), "x.parquet")
    command = ("prepare", name, "-o", "out")
    assert "Left out 2 columns: 'Label', 'score'." in succeed(capsys, *command)
    assert "Left out 1 column: 'score'." in succeed(capsys, *command, "--label", "label")
    assert "3 columns: 'Label', 'score', 'n'." in succeed(capsys, *command, "--columns", "input_ids")


def test_tokenized_files_need_no_tokenizer(prepare, capsys):
    content = '{"input_ids": [5, 6], "label": "b", "n": 1}\n\n{"input_ids": [7], "label": "a", "n": 2}\n'
    assert "--label label" in prepare(content, name="x.jsonl", expect=fail)
    assert "Skipped 1 empty row" in prepare(content, "--label", "label", name="x.jsonl")
    assert (stored("out"), stored("out", "label"), stored("out", "n")) == ([[5, 6], [7]], [1, 0], [1, 2])
    succeed(capsys, "prepare", "out", "out", "-o", "twice", "--columns", "input_ids", "label")
    assert (stored("twice"), snugbatch.load("twice").label_names) == ([[5, 6], [7]] * 2, ["a", "b"])
    assert snugbatch.load("twice").columns == ["input_ids", "label"]


def test_repeated_column_flags_add_up(prepare):
    content = json_lines_of(input_ids=[[5]], a=[1], b=[2])
    prepare(content, "--columns", "input_ids", "--columns", "b", name="x.jsonl")
    assert sorted(snugbatch.load("out").columns) == ["b", "input_ids"]


def test_a_flag_that_repeats_its_values_changes_nothing(prepare, capsys):
    content = json_lines_of(input_ids=[[5], [6]], a=["x", "y"], b=[2, 3])
    columns, names = ("--columns", "input_ids"), ("--label-names", "y", "x")
    prepare(content, *columns, *columns, "--label", "a", *names, *names, name="x.jsonl")
    assert (sorted(snugbatch.load("out").columns), stored("out", "label")) == (["input_ids", "label"], [1, 0])
    succeed(capsys, "inspect", "out", *columns, *columns, "label")


def test_a_mask_that_does_not_line_up_is_not_left_out_in_silence(prepare):
    def complaint(capsys, *arguments):
        assert main(arguments) == 0
        return capsys.readouterr().err

    content = json_lines_of(input_ids=[[5, 0]], attention_mask=[[1, 0, 0]])
    printed = prepare(content, "--columns", "input_ids", name="x.jsonl", expect=complaint)
    assert printed.startswith("snugbatch: 'attention_mask' has zeros")
    assert printed.count("\n") == 1


NOT_NUMBERS = [
    ("label", [0, math.nan, 1], "nan"),
    ("label", [0, math.inf, 1], "inf"),
    ("labels", [0.0, math.nan, 1.0], "nan"),
]


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize(
    ("column", "values", "shown"),
    [
        *NOT_NUMBERS,
        ("input_ids", [[5, 6], [7, 1.5], [8]], "1.5"),
        ("input_ids", [[5, 6], [math.nan], [8]], "nan"),
        ("prompt_length", [1, -math.inf, 1], "-inf"),
        ("labels", [[1], [math.nan], [0]], "nan"),
        ("label", [0, True, 1], "True"),
        ("label", [0.5, True, 1], "True"),
        ("label", [True, 2, 1], "2"),
        ("input_ids", [[5], [True], [8]], "[True]"),
    ],
)
def test_json_values_that_would_change_a_columns_type(prepare, monkeypatch, chunk, column, values, shown):
    monkeypatch.setattr(json_columns, "_CHUNK_CHARACTERS", chunk)
    content = "\n" + json_lines_of(**{"input_ids": [[5]] * 3} | {column: values})
    assert f"x.jsonl, line 3: column {column!r} has {shown}," in prepare(content, name="x.jsonl", expect=fail)


@pytest.mark.parametrize(("column", "values", "shown"), NOT_NUMBERS)
def test_parquet_values_that_changed_a_columns_type(monkeypatch, column, values, shown):
    monkeypatch.setattr(arrow_files, "_TABLE_BATCH_ROWS", 1)
    pq.write_table(pa.table({"input_ids": [[5]] * 3} | {column: values}), "x.parquet")
    with pytest.raises(ValueError, match=f"x.parquet, row 1 counting from 0: column {column!r} has {shown},"):
        snugbatch.load("x.parquet")


def test_parquet_ids_that_are_floats():
    pq.write_table(pa.table({"input_ids": [[5, 6], [7, 1.5]]}), "x.parquet")
    with pytest.raises(ValueError, match=r"x\.parquet: .*'input_ids'.*integer"):
        snugbatch.load("x.parquet")


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet"])
def test_floats_that_are_no_single_label_may_be_nan(capsys, name):
    columns = {"input_ids": [[5], [6]], "score": [0.5, -math.inf], "label": [[1.0, math.nan], [0.0, 1.0]]}
    Path("x.jsonl").write_text(json_lines_of(**columns))
    pq.write_table(pa.table(columns), "x.parquet")
    succeed(capsys, "prepare", name, "-o", "out")
    assert repr({name: stored("out", name) for name in columns}) == repr(columns)


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet"])
def test_a_target_of_regression_may_have_missing_values(capsys, name):
    columns = {"input_ids": [[5]] * 3, "label": [1.0, math.nan, 0.5], "year": [1999.0, math.nan, 2001.0]}
    Path("x.jsonl").write_text(json_lines_of(**columns))
    pq.write_table(pa.table(columns), "x.parquet")
    succeed(capsys, "prepare", name, "-o", "out")
    assert repr({name: stored("out", name) for name in columns}) == repr(columns)


def test_a_fraction_in_any_shard_makes_labels_a_target_of_regression(capsys):
    Path("shards").mkdir()
    for number, labels in enumerate([[1.0, math.nan], [2.0, 0.5]]):
        pq.write_table(pa.table({"input_ids": [[5]] * 2, "label": labels}), f"shards/{number}.parquet")
    succeed(capsys, "prepare", "shards", "-o", "out")
    assert repr(stored("out", "label")) == "[1.0, nan, 2.0, 0.5]"


@pytest.mark.parametrize("value", [1, "text", None])
def test_too_many_keys_are_refused_unless_columns_are_named(prepare, value):
    content = "".join(json.dumps({"input_ids": [5], f"key{i}": value}) + "\n" for i in range(20_000))
    complaint = prepare(content, name="x.jsonl", expect=fail)
    assert "line 1024: the file has more than the limit of 1,024 distinct keys" in complaint
    assert "Wrote 20,000 examples" in prepare(content, "--columns", "input_ids", name="x.jsonl")
