"""`snugbatch prepare --word-starts`."""

import numpy as np
import pytest
from commands import TEXT, fail, folder_with_tokenizers, json_lines_of, preparer, stored, word_tokenizer
from tokenizers import implementations

import snugbatch

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("text\na b\n", (), [0, 1, 1, 0]),
        ("text\na z [SEP] b\n", (), [0, 1, 0, 0, 1, 0]),
        ("text\tother\na\tb c\n", ("--pair", "other"), [0, 1, 0, 1, 1, 0]),
        ("text\n[CLS] a\n", ("--special-tokens-once", "--end-of-text", "[END]"), [0, 1, 0, 0]),
        ("text\tother\na\tb\n", ("--pair", "other", "--tokenizer=gpt.json"), [1, 1]),
    ],
)
def test_special_tokens_start_no_word_and_each_text_has_its_own(prepare, content, flags, expected):
    text = TEXT[2:] if "--tokenizer=gpt.json" in flags else TEXT
    assert 'word_starts="word_starts"' in prepare(content, *text, "--word-starts", *flags)
    assert stored("out", "word_starts") == [expected]
    assert np.load("out/word_starts.npy").dtype == bool


@pytest.mark.parametrize("model", ["bert", "gpt2"])
def test_real_words_are_masked_whole(prepare, data, model):
    if model == "bert":
        tokenizer = implementations.BertWordPieceTokenizer(str(data / "bert-base-uncased/vocab.txt"))
    else:
        tokenizer = implementations.ByteLevelBPETokenizer(
            str(data / "gpt2/vocab.json"), str(data / "gpt2/merges.txt")
        )
    tokenizer.save("real.json")
    texts = [line.split("\t")[0] for line in (data / "sst2_dev.tsv").read_text().splitlines()[1:200]]
    prepare(
        json_lines_of(text=texts),
        "--tokenizer",
        "real.json",
        "--text",
        "text",
        "--word-starts",
        name="x.jsonl",
    )
    words = [encoding.word_ids for encoding in tokenizer.encode_batch(texts)]
    firsts = [[word is not None and row.index(word) == i for i, word in enumerate(row)] for row in words]
    assert stored("out", "word_starts") == firsts

    objective = snugbatch.MaskedLM(
        103, 60000, [101, 102] if model == "bert" else [], word_starts="word_starts"
    )
    batch = snugbatch.Loader(snugbatch.load("out"), batch_size=200, objective=objective).next()
    assert batch.num_labels > 0
    for number, chosen in zip(batch.example_ids, (batch["labels"] != -100).tolist(), strict=True):
        assert len(set(zip(words[number], chosen, strict=False))) == len(set(words[number]))


@pytest.mark.parametrize(
    "flags",
    [
        (*TEXT, "--target", "other"),
        (*TEXT, "--completion", "other"),
        (*TEXT[:2], "--messages", "text"),
        (*TEXT[:2], "--words", "text", "--tags", "other"),
        (),
    ],
)
def test_it_is_refused_where_masked_lm_could_not_use_it(capsys, flags):
    assert "--word-starts" in fail(capsys, "prepare", "x.tsv", "-o", "out", "--word-starts", *flags, status=2)


def test_a_tokenizer_that_knows_no_words_is_refused(prepare):
    tokenizer = word_tokenizer()
    tokenizer.pre_tokenizer = None
    tokenizer.save("bert.json")
    assert "does not split a text into words" in prepare("text\na b\n", *TEXT, "--word-starts", expect=fail)
