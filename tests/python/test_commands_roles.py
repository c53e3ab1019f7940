"""The `--role` flag of `prepare` and `inspect`."""

import json
import math
import shlex
from pathlib import Path

import datasets
import pytest
from commands import TEXT, fail, folder_with_tokenizers, json_lines_of, preparer, stored, succeed

import snugbatch

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)

IDS = [[5, 6, 7], [8, 9]]


def only_batch(corpus, **options):
    (batch,) = snugbatch.Loader(corpus, batch_size=2, shuffle=False, group_by_length=False, **options)
    return batch


@pytest.mark.parametrize(
    ("column", "values"),
    [
        *((name, [[0, 0, 1], [0, 1]]) for name in ("assistant_masks", "completion_mask", "loss_mask")),
        ("prompt_length", [2, 1]),
    ],
)
def test_the_advised_flag_takes_the_prompts_labels_away(prepare, capsys, column, values):
    content = json_lines_of(input_ids=IDS, **{column: values})
    warning = prepare(content, name="x.jsonl").splitlines()[-1]
    assert warning.startswith(f"Warning: {column!r} has no role")
    flag = shlex.split(warning.split("; give ")[1])
    for source in ("out", "x.jsonl"):
        assert "Warning" not in succeed(capsys, "prepare", source, "-o", "out", *flag)
        batch = only_batch(snugbatch.load("out"), objective=snugbatch.CausalLM())
        assert batch["labels"].tolist() == [[-100, -100, 7], [-100, 9, -100]]


def tagged(names):
    dataset = datasets.Dataset.from_dict({"input_ids": IDS, "ner_tags": [[0, 1, 0], [1, 1]]})
    return dataset.cast_column("ner_tags", datasets.Sequence(datasets.ClassLabel(names=names)))


def test_declared_labels_keep_the_names_of_their_classes(capsys):
    tagged(["O", "PER"]).to_parquet("a.parquet")
    tagged(["PER", "O"]).to_parquet("b.parquet")
    capsys.readouterr()
    flags = ("-o", "out", "--role", "ner_tags=labels")
    assert "ids of 'O', 'PER'" in succeed(capsys, "prepare", "a.parquet", *flags)
    corpus = snugbatch.load("out")
    assert corpus.label_names == ["O", "PER"]
    assert only_batch(corpus)["ner_tags"].tolist() == [[0, 1, 0], [1, 1, -100]]
    assert "other names" in fail(capsys, "prepare", "a.parquet", "b.parquet", *flags)


@pytest.mark.parametrize("columns", [[], ["--columns", "tokens"]])
def test_a_declared_sequence_has_the_mask(prepare, capsys, columns):
    content = json_lines_of(tokens=[[5, 6, 0], [8, 0, 0]], attention_mask=[[1, 1, 0], [1, 0, 0]])
    assert "--role COLUMN=sequence" in prepare(content, name="x.jsonl", expect=fail)
    flags = ("--role", "tokens=sequence", *columns)
    assert "leave out 3 of its 6 tokens" in prepare(content, *flags, name="x.jsonl")
    assert only_batch(snugbatch.load("out"))["tokens"].tolist() == [[5, 6], [8, 0]]
    for source in (["out"], ["x.jsonl", *flags]):
        facts = json.loads(succeed(capsys, "inspect", *source, "--json"))
        assert facts["lengths"]["tokens"]["tokens"] == 3


@pytest.mark.parametrize("summary", [[[5], [6, 7, 8, 9]], [[5, -100, -100, -100], [6, 7, 8, 9]]])
def test_the_code_that_inspect_prints_declares_the_roles(capsys, summary):
    Path("x.jsonl").write_text(json_lines_of(tokens=IDS, summary=summary))
    printed = succeed(capsys, "inspect", "x.jsonl", "--role", "tokens=sequence", "--role", "summary=labels")
    names = {"snugbatch": snugbatch, "corpus": snugbatch.load("x.jsonl")}
    exec(printed.split("In Python: ")[1].splitlines()[0], names)
    loader = eval(f"snugbatch.Loader(corpus, {printed.splitlines()[-1].split('  ', 1)[1]})", names)
    assert max(batch.lengths_of("summary").max() for batch in loader) == 4


def test_other_splits_take_the_type_of_declared_labels(prepare, capsys):
    prepare(json_lines_of(input_ids=IDS, score=[0.5, 1]), "--role", "score=labels", name="x.jsonl")
    Path("x.tsv").write_text("text\tscore\na\t2\n")
    succeed(capsys, "prepare", "x.tsv", "-o", "dev", *TEXT, "--label", "score", "--labels-from", "out")
    assert repr(stored("dev", "label")) == "[2.0]"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--role", "n"], 2, "must be COLUMN=ROLE"),
        (["--role", "n=label"], 2, "one of sequence, labels"),
        (["--role", "n=labels", "--role", "n=position"], 2, "two roles"),
        (["--role", "n=labels", "--columns", "input_ids"], 2, "--columns leaves out"),
        (["--role", "words=sequence"], 1, "x.jsonl: roles names the column 'words', but the corpus has"),
        (["--role", "n=loss_mask"], 1, "x.jsonl: 'n' has the role loss_mask"),
        (["--role", "tag=labels"], 1, "line 2: column 'tag' has nan"),
    ],
)
def test_roles_that_cannot_hold(capsys, flags, status, message):
    columns = {"input_ids": IDS, "n": [1, 2], "words": [["a"], ["b"]], "tag": [1.0, math.nan]}
    Path("x.jsonl").write_text(json_lines_of(**columns))
    for command in (["inspect"], ["prepare", "-o", "out"]):
        assert message in fail(capsys, *command, "x.jsonl", *flags, status=status)
