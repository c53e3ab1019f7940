"""`snugbatch prepare` on text, and its flags."""

import json
import os
import random
import subprocess
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from commands import (
    CLS,
    END,
    LABELLED,
    SEP,
    TEXT,
    WORDS,
    fail,
    folder_with_tokenizers,
    ids,
    preparer,
    stored,
    succeed,
    word_tokenizer,
)
from tokenizers import Tokenizer, implementations, models

import snugbatch
from snugbatch._cli import from_text, writing

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)


@pytest.mark.parametrize("name", ["x.tsv", "x.csv", "x.jsonl", "x.parquet", "saved"])
def test_each_format_gives_the_ids_in_order(capsys, monkeypatch, name):
    monkeypatch.setattr(writing, "_CHUNK_ROWS", 7)
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abcdefgh", k=rng.randint(1, 9))) for _ in range(300)]
    labels = [rng.choice(["pos", "neg"]) for _ in texts]
    table = pa.table({"Label": labels, "other": range(300), "TEXT": texts})
    {
        "x.tsv": lambda: table.to_pandas().to_csv(name, sep="\t"),
        "x.csv": lambda: table.to_pandas().to_csv(name),
        "x.jsonl": lambda: table.to_pandas().to_json(name, orient="records", lines=True),
        "x.parquet": lambda: pq.write_table(table, name),
        "saved": lambda: datasets.Dataset(table).save_to_disk(name, num_shards=2),
    }[name]()
    capsys.readouterr()
    assert "Wrote 600 examples to out" in succeed(capsys, "prepare", name, name, "-o", "out", *LABELLED)
    assert stored("out") == [[CLS, *ids(text), SEP] for text in texts] * 2
    assert stored("out", "label") == [int(label == "pos") for label in labels] * 2
    assert snugbatch.load("out").label_names == ["neg", "pos"]


def test_plain_lines_and_the_end_of_text(prepare):
    printed = prepare(
        "a b\n\n \nc [END]\n", "--tokenizer", "gpt.json", "--end-of-text", "[END]", name="x.txt"
    )
    assert stored("out") == [[*ids("a b"), END], [*ids("c"), END]]
    assert "Skipped 2 empty rows" in printed
    assert "--end-of-text" in prepare("a\n", "--tokenizer", "gpt.json", name="x.txt")
    assert "'[END]'" in prepare(
        "a\n", "--tokenizer", "gpt.json", "--end-of-text", "E", name="x.txt", expect=fail
    )


def test_an_empty_text_is_kept_and_counted(prepare):
    printed = prepare("text\tlabel\na\t0\n\t1\n", *LABELLED)
    assert stored("out")[1] == [CLS, SEP]
    assert "Kept 1 example with an empty text; the first is at x.tsv, line 3" in printed


def test_pairs(prepare):
    prepare("text\tmore\na b\tc\n", *TEXT, "--pair", "more", "--end-of-text", "[END]")
    assert stored("out") == [[CLS, *ids("a b"), SEP, *ids("c"), SEP, END]]
    assert stored("out", "token_type_ids") == [[0, 0, 0, 0, 1, 1, 1]]
    printed = prepare("text\tmore\na b\tc\n", "--tokenizer", "gpt.json", "--text", "text", "--pair", "more")
    assert snugbatch.load("out").columns == ["input_ids"]
    assert "no token between" in printed


def test_source_and_target(prepare):
    prepare("text\tde\na\tb c\n", *TEXT, "--target", "de")
    (batch,) = snugbatch.Loader(snugbatch.load("out"), batch_size=1, objective=snugbatch.Seq2Seq())
    assert batch["input_ids"].tolist() == [[CLS, *ids("a"), SEP]]
    assert batch["labels"].tolist() == [[CLS, *ids("b c"), SEP]]


@pytest.mark.parametrize(("tokenizer", "start"), [("bert.json", 1), ("gpt.json", 0)])
def test_only_the_completion_is_labelled(prepare, tokenizer, start):
    flags = ("--tokenizer", tokenizer, "--text", "q", "--completion", "a", "--end-of-text", "[END]")
    printed = prepare("q\ta\na b\tc d\né é\t\n\tc\n", *flags, "--after-prompt", r" h\n")
    assert stored("out", "prompt_length") == [start + 3, start + 3, start + 1]
    assert "objective=snugbatch.CausalLM()" in printed
    for objective in (snugbatch.CausalLM(), snugbatch.CausalLM(prompt_length="prompt_length")):
        (batch,) = snugbatch.Loader(snugbatch.load("out"), indices=[0], batch_size=1, objective=objective)
        assert batch["labels"].tolist() == [[-100] * (start + 3) + ids("c d") + [SEP] * start + [END]]


def test_repeated_text_flags_join_their_columns(prepare):
    content = "text,input,output\na,b,c\nd,,e\n"
    prepare(content, *TEXT, "--text", "input", "--pair", "output", name="x.csv")
    assert stored("out") == [[CLS, *ids("a b [SEP] c"), SEP], [CLS, *ids("d [SEP] e"), SEP]]
    flags = ("--text", "input", "--between-texts", " h ", "--completion", "output", "--after-prompt", " ")
    assert "empty text" not in prepare(content, *TEXT, *flags, name="x.csv")
    assert stored("out") == [[CLS, *ids("a h b c"), SEP], [CLS, *ids("d e"), SEP]]
    assert stored("out", "prompt_length") == [4, 2]
    prepare(content, *TEXT, *TEXT, name="x.csv")
    assert stored("out") == [[CLS, *ids("a"), SEP], [CLS, *ids("d"), SEP]]


@pytest.mark.parametrize(
    ("row", "second", "token", "expected"),
    [
        ("[CLS] a,", [], "[CLS]", {"input_ids": ids("[CLS] a [SEP]")}),
        ("a [SEP],", [], "[SEP]", {"input_ids": ids("[CLS] a [SEP]")}),
        ("a,[CLS] b [SEP]", ["--target", "more"], "[CLS]", {"labels": ids("[CLS] b [SEP]")}),
        (
            "[CLS] a [SEP],b [SEP]",
            ["--pair", "more"],
            "[CLS]",
            {"input_ids": ids("[CLS] a [SEP] b [SEP]"), "token_type_ids": [0, 0, 0, 1, 1]},
        ),
        (
            "[CLS] a, b [SEP]",
            ["--completion", "more"],
            "[CLS]",
            {"input_ids": ids("[CLS] a b [SEP]"), "prompt_length": 2},
        ),
    ],
)
def test_a_special_token_that_the_text_already_has(prepare, row, second, token, expected):
    content = f"text,more\nc [SEP] [CLS] d,e\n{row}\n"
    printed = prepare(content, *TEXT, *second, name="x.csv")
    assert "Warning: the text of 1 example" in printed
    assert f"'{token}' at x.csv, line 3. --special-tokens-once" in printed
    untouched = stored("out")[0]
    assert all(stored("out", name)[1] != value for name, value in expected.items())

    assert "Warning" not in prepare(content, *TEXT, *second, "--special-tokens-once", name="x.csv")
    assert {name: stored("out", name)[1] for name in expected} == expected
    assert stored("out")[0] == untouched


def test_records_that_span_lines_are_refused_unless_the_user_insists(prepare):
    command = (">first\nMKV\n>second\nMAH\n", "--tokenizer", "gpt.json")
    assert "--one-per-line" in prepare(*command, name="x.fa", expect=fail)
    assert "Wrote 4 examples" in prepare(*command, "--one-per-line", name="x.fa")


@pytest.mark.parametrize("name", ["x.txt", "x.csv", "x.jsonl", "x.parquet"])
def test_a_huge_text_is_refused_before_any_tokenizing(capsys, monkeypatch, name):
    monkeypatch.delattr(from_text, "tokenize")
    texts = ["a" * 2**24, "é" * 2**23 + "a"]
    {
        "x.txt": lambda: Path(name).write_text("\n" + "\n".join(texts), encoding="utf-8"),
        "x.csv": lambda: Path(name).write_text("text\n" + "\n".join(texts), encoding="utf-8"),
        "x.jsonl": lambda: Path(name).write_text(
            "".join("\n" + json.dumps({"text": each}) for each in texts)
        ),
        "x.parquet": lambda: pq.write_table(pa.table({"text": texts}), name),
    }[name]()
    complaint = fail(capsys, "prepare", name, "-o", "out", *(TEXT[:2] if name == "x.txt" else TEXT))
    assert ("row 1" if name == "x.parquet" else "line 3") in complaint
    assert "16,777,217 bytes of text, but the limit is 16,777,216" in complaint


def test_stored_padding_and_truncation_do_not_apply(prepare):
    tokenizer = word_tokenizer()
    tokenizer.enable_padding(length=4)
    tokenizer.enable_truncation(4)
    Path("model").mkdir()
    tokenizer.save("model/tokenizer.json")
    prepare("a\na b c d e\n", "--tokenizer", "model", name="x.txt")
    assert stored("out") == [[CLS, *ids("a"), SEP], [CLS, *ids("a b c d e"), SEP]]


def test_ids_beyond_16_bits(prepare):
    Tokenizer(models.WordLevel({"a": 0, "b": 65_536}, "a")).save("wide.json")
    prepare("b\n", "--tokenizer", "wide.json", name="x.txt")
    assert stored("out") == [[65_536]]


@pytest.mark.parametrize("name", ["model", "model/vocab.txt"])
def test_a_bare_vocabulary_is_refused_with_the_remedy(prepare, name):
    Path("model").mkdir()
    Path("model/vocab.txt").write_text("\n".join([*WORDS, "[PAD]", "[MASK]"]))
    assert "save_pretrained" in prepare("a\n", "--tokenizer", name, name="x.txt", expect=fail)


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("x.tsv", "text\na\n", [], "give --tokenizer"),
        ("x.jsonl", '{"text": "a"}', [], "give --tokenizer"),
        ("x.tsv", "text\na\n", ["--tokenizer", "bert.json"], "--text"),
        ("x.bin", "ab", [], "does not take bare tokens"),
        ("x.npy", "ab", [], "does not take bare tokens"),
        ("x.tsv", "text\n", TEXT, "no example"),
        ("x.jsonl", '{"text": null}', TEXT, "line 1: column 'text' has a null"),
        ("x.jsonl", '{"text": ["a"]}', TEXT, "where it needs text"),
        ("x.jsonl", r'{"text": "\ud83d"}', TEXT, "half of a character"),
        ("x.jsonl", r'{"text": "a\u0000"}', TEXT, "line 1: column 'text' has a NUL at character 2"),
        ("x.jsonl", r'{"text": "a", "label": "b\u0000"}', LABELLED, "no NUL"),
        ("x.txt", "a\n", ["--tokenizer", "none.json"], "no such file"),
        ("x.txt", "a\n", ["--tokenizer", "x.txt"], "not a tokenizer"),
        ("x.txt", "a\n", ["--tokenizer", "nobody/nothing"], "the hub gave no tokenizer.json"),
    ],
)
def test_a_refusal_leaves_nothing_behind(prepare, folder, name, content, flags, message):
    assert message in prepare(content, *flags, name=name, expect=fail)
    assert {path.name for path in folder.iterdir()} == {"bert.json", "gpt.json", name}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text", "a"], "--text needs --tokenizer"),
        (["--tokenizer", "bert.json", "--label", "a"], "--label needs --text"),
        ([*LABELLED, "--target", "b"], "--label cannot go with --target"),
        ([*TEXT, "--pair", "a", "--target", "b"], "not allowed with"),
        ([*TEXT, "--encoding", "zip"], "not a text encoding"),
        ([*TEXT, "--separator", "::"], "one character"),
        ([*TEXT, "--between-texts", " "], "needs --text more than once"),
        (["-o", "other"], "--output: it is given twice"),
        ([*TEXT, "--tokenizer", "gpt.json"], "--tokenizer: it is given twice"),
        ([*LABELLED, "--label", "other"], "--label: it is given twice"),
        ([*TEXT, "--pair", "a", "--pair", "b"], "--pair: it is given twice"),
        (["--encoding", "utf-8", "--encoding", "cp1252"], "--encoding: it is given twice"),
    ],
)
def test_flags_that_cannot_work(capsys, flags, message):
    assert message in fail(capsys, "prepare", "x.tsv", "-o", "out", *flags, status=2)


@pytest.mark.parametrize("name", ["notes.txt", "weights.npy"])
def test_another_folder_is_refused_before_any_work(capsys, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert "out would be replaced" in fail(capsys, "prepare", "missing.tsv", "-o", "out", *TEXT)
    assert Path("out", name).read_text() == "mine"


def test_the_cpp_example_trains_on_a_prepared_folder(prepare):
    program = Path(os.environ.get("SNUGBATCH_BUILD_DIR", "/nowhere")) / "examples" / "train_classifier"
    if not program.exists():
        pytest.skip("SNUGBATCH_BUILD_DIR has no examples/train_classifier")
    rng = random.Random(0)
    kinds = rng.choices(["abc", "efg"], k=240)
    rows = (f"{' '.join(rng.choices(kind, k=rng.randint(1, 6)))}\t{kind}\n" for kind in kinds)
    prepare("text\tlabel\n" + "".join(rows), *LABELLED)
    flags = "--train out --eval out --batch-size 8 --width 32 --layers 1 --device cpu --threads 1 --json"
    ways = json.loads(subprocess.run([program, *flags.split()], capture_output=True, check=True).stdout)
    assert [way["accuracy"] > 0.9 for way in ways] == [True] * 3


@pytest.mark.parametrize("name", ["sst2_train", "sst2_dev"])
def test_sst2_gives_the_stored_ids(capsys, data, name):
    bert = implementations.BertWordPieceTokenizer(str(data / "bert-base-uncased/vocab.txt"), lowercase=True)
    bert.save("tokenizer.json")
    flags = ("--tokenizer", "tokenizer.json", "--text", "sentence", "--label", "label")
    succeed(capsys, "prepare", data / f"{name}.tsv", "-o", "out", *flags)
    ours, theirs = (snugbatch.Loader(snugbatch.load(path), batch_size=512) for path in ("out", data / name))
    for found, expected in zip(ours, theirs, strict=True):
        assert list(found) == ["input_ids", "attention_mask", "labels"]
        assert all(torch.equal(found[key], expected[key]) for key in found)


def test_gsm8k_gives_the_stored_ids_and_prompts(prepare, data):
    gpt2 = implementations.ByteLevelBPETokenizer(str(data / "gpt2/vocab.json"), str(data / "gpt2/merges.txt"))
    gpt2.add_special_tokens(["<|endoftext|>"])
    gpt2.save("tokenizer.json")
    rows, prompts = stored(data / "gsm8k_test")[:100], stored(data / "gsm8k_test", "prompt_length")[:100]
    parts = ({"q": row[: n - 1], "a": row[n:-1]} for row, n in zip(rows, prompts, strict=True))
    content = "".join(json.dumps({key: gpt2.decode(part[key]) for key in part}) + "\n" for part in parts)
    flags = ("--text", "q", "--completion", "a", "--after-prompt", r"\n", "--end-of-text", "<|endoftext|>")
    prepare(content, "--tokenizer", "tokenizer.json", *flags, name="x.jsonl")
    assert (stored("out"), stored("out", "prompt_length")) == (rows, prompts)
