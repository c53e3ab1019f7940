"""`prepare`, `inspect` and `load` on data that was stored with padding."""

import json
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import fail, folder_with_tokenizers, json_lines_of, stored, succeed

import snugbatch
from snugbatch._reading import json_columns

folder = pytest.fixture(folder_with_tokenizers, autouse=True)

FORMATS = ["x.jsonl", "x.parquet", "saved", "corpus", "matrices"]
SOURCES = [[5, 6, 7], [8], [9, 5]]
TARGETS = [[6], [7, 8, 9, 5], [6, 6]]


def padded(rows, width, fill=0, left=False):
    return [[fill] * (width - len(row)) + row if left else row + [fill] * (width - len(row)) for row in rows]


def with_mask(rows, width, name="input_ids", mask="attention_mask", left=False):
    ones = [[1] * len(row) for row in rows]
    return {name: padded(rows, width, left=left), mask: padded(ones, width, left=left)}


def write(name, columns):
    if name.endswith(".jsonl"):
        Path(name).write_text(json_lines_of(**columns))
    elif name.endswith(".parquet"):
        pq.write_table(pa.table(columns), name)
    elif name == "saved":
        datasets.Dataset.from_dict(columns).save_to_disk(name)
    elif name == "matrices":
        Path(name).mkdir()
        for column, rows in columns.items():
            np.save(f"{name}/{column}.npy", rows)
    else:
        snugbatch.save(snugbatch.Corpus(columns), name)
    return name


def facts_of(capsys, *arguments):
    capsys.readouterr()
    return json.loads(succeed(capsys, "inspect", *arguments, "--json"))


def rows_of(corpus, name="input_ids", **options):
    loader = snugbatch.Loader(corpus, batch_size=1, shuffle=False, group_by_length=False, **options)
    return [batch[name][0].tolist() for batch in loader]


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_padding_is_counted_and_stays_out_of_batches(capsys, name, left):
    write(name, with_mask(SOURCES, 8, left=left) | {"label": [0, 1, 0]})
    capsys.readouterr()
    assert rows_of(snugbatch.load(name, columns=["input_ids"])) == SOURCES
    for flags in ([], ["--columns", "input_ids"]):
        for command in (["inspect"], ["prepare", "-o", "out"]):
            assert "loaders leave out 18 of its 24 tokens (75.0%)" in succeed(capsys, *command, name, *flags)
        assert rows_of(snugbatch.load("out")) == SOURCES


@pytest.mark.parametrize(
    "targets",
    [
        {},
        {"labels": padded(TARGETS, 6, -100)},
        {"labels": padded(TARGETS, 8, -100)},
        with_mask(TARGETS, 6, "labels", "decoder_attention_mask"),
        with_mask(TARGETS, 8, "labels", "decoder_attention_mask"),
    ],
)
@pytest.mark.parametrize("name", ["x.jsonl", "matrices"])
def test_inspect_gives_the_figures_of_the_unpadded_data(capsys, name, targets):
    plain = facts_of(
        capsys, write("plain", {"input_ids": SOURCES} | ({"labels": TARGETS} if targets else {}))
    )
    facts = facts_of(capsys, write(name, with_mask(SOURCES, 8) | targets))
    padding = {"input_ids": 18} | ({"labels": 3 * len(targets["labels"][0]) - 7} if targets else {})
    assert (facts["lengths"], facts["stored_padding"]) == (plain["lengths"], padding)
    for strategy in facts["strategies"]:
        assert strategy["report"]["removed_padding"] == sum(padding.values())
        strategy["report"]["removed_padding"] = 0
    assert facts["strategies"] == plain["strategies"]


def test_padded_targets_are_prepared(capsys):
    write("x.parquet", {"input_ids": SOURCES} | with_mask(TARGETS, 6, "labels", "decoder_attention_mask"))
    printed = succeed(capsys, "prepare", "x.parquet", "-o", "out", "--columns", "input_ids", "labels")
    assert "'labels' is stored padded: loaders leave out 11 of its 18 tokens" in printed
    assert "objective=snugbatch.Seq2Seq()" in printed
    assert rows_of(snugbatch.load("out"), "labels", objective=snugbatch.Seq2Seq()) == TARGETS


def test_targets_whose_padding_is_not_marked_get_one_warning(capsys, recwarn):
    write("x.jsonl", with_mask(SOURCES, 8) | {"labels": padded(TARGETS, 6)})
    for command in (["inspect"], ["prepare", "-o", "out"]):
        printed = succeed(capsys, *command, "x.jsonl")
        assert (
            printed.count("Warning: the inputs are padded, and every example has 6 tokens in 'labels'") == 1
        )
    assert not [each for each in recwarn if "snugbatch" in str(each.message)]


@pytest.mark.parametrize("labels", [padded(SOURCES, 8, -100), [[1, 0, 1], [0, 0, 1], [0, 1, 0]]])
def test_labels_of_tokens_and_multi_hot_labels_are_no_target(capsys, labels):
    facts = facts_of(capsys, write("x.jsonl", with_mask(SOURCES, 8) | {"labels": labels}))
    assert list(facts["lengths"]) == ["input_ids"]


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet", "corpus"])
@pytest.mark.parametrize("mask", ["attention_mask", "decoder_attention_mask"])
def test_a_hole_is_an_error_with_its_file_and_row(capsys, name, mask):
    columns = with_mask(SOURCES, 8) | with_mask(TARGETS, 6, "labels", "decoder_attention_mask")
    good = write(f"good_{name}", columns)
    columns[mask][2][4] = 1
    write(name, columns)
    for command in (["inspect"], ["prepare", "-o", "out", good]):
        complaint = fail(capsys, *command, name)
        assert complaint.startswith(f"snugbatch: {name}: '{mask}' has a hole")
        assert "in example 2," in complaint
    assert not Path("out").exists()


def test_a_mask_that_set_format_hides_still_marks_padding():
    datasets.Dataset.from_dict(with_mask(SOURCES, 8)).with_format(columns=["input_ids"]).save_to_disk("saved")
    assert rows_of(snugbatch.load("saved")) == SOURCES


@pytest.mark.parametrize("chunk", [1, 1000])
def test_a_mask_of_ones_that_is_left_out_may_be_missing(capsys, monkeypatch, chunk):
    monkeypatch.setattr(json_columns, "_CHUNK_CHARACTERS", chunk)
    bare, masked = '{"input_ids": [5]}\n', '{"input_ids": [6, 7], "attention_mask": [1, 1]}\n'
    Path("x.jsonl").write_text(bare + masked + bare)
    write("x.parquet", {"input_ids": [[8]]})
    succeed(capsys, "prepare", "x.jsonl", "x.parquet", "-o", "out", "--columns", "input_ids")
    assert (snugbatch.load("out").columns, stored("out")) == (["input_ids"], [[5], [6, 7], [5], [8]])

    Path("x.jsonl").write_text(bare + masked.replace("1]", "0]"))
    with pytest.raises(ValueError, match="'attention_mask' has a null in row 0"):
        snugbatch.load("x.jsonl", columns=["input_ids"])
