"""`snugbatch prepare --words --tags`."""

import json
from pathlib import Path

import datasets
import pytest
from commands import fail, folder_with_tokenizers, json_lines_of, preparer, stored, succeed
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import snugbatch

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)

PIECES = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "##b", "#", "="]
BY_NUMBER = ("--tokenizer", "pieces.json", "--words", "1", "--tags", "2")
BY_NAME = ("--tokenizer", "pieces.json", "--words", "words", "--tags", "tags")
CONLL = "abb B-X\nb I-X\n\n#a O\n# O\n"
WORDS, TAGS = [["abb", "b"], ["#a", "#"]], [["B-X", "I-X"], ["O", "O"]]
IDS = [[1, 3, 5, 5, 4, 2], [1, 6, 3, 6, 2]]
LABELS = [[-100, 0, -100, -100, 1, -100], [-100, 2, -100, 2, -100]]


@pytest.fixture(autouse=True)
def pieces(folder):
    core = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    core.normalizer, core.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    core.save(str(folder / "pieces.json"))


def written():
    return stored("out"), stored("out", "labels"), snugbatch.load("out").label_names


@pytest.mark.parametrize(
    "content",
    [
        CONLL,
        CONLL.replace(" ", "\t"),
        CONLL.replace(" ", "\t").replace("\n", "\t\n"),
        CONLL.replace(" ", "   ").replace("\n", " \r\n"),
        "\ufeff\n\n" + CONLL.replace("\n\n", "\n\n \n").rstrip(),
        "-DOCSTART- -X- -X- O\n\n" + CONLL.replace("\n\n", "\n\n-DOCSTART- O\n\n"),
        "# id\tabc\n" + CONLL.replace(" ", "\t"),
        "# id=1\n# a note\n" + CONLL.replace("\n\n", "\n\n# id 2\tdomain=en\n"),
    ],
)
def test_a_words_first_token_gets_its_tag(prepare, content):
    assert "The tags are 0 'B-X' (1), 1 'I-X' (1), 2 'O' (2)." in prepare(content, *BY_NUMBER, name="x.txt")
    assert written() == (IDS, LABELS, ["B-X", "I-X", "O"])
    assert snugbatch.Loader(snugbatch.load("out"), batch_size=2).next().num_labels == 4


def test_a_sentence_may_start_with_a_hash(prepare):
    prepare("# O\na O\n", *BY_NUMBER)
    assert stored("out") == [[1, 6, 3, 2]]


def test_a_comment_that_looks_like_a_word_is_refused(prepare):
    assert "line 1: this may be a comment" in prepare("# newdoc\n" + CONLL, *BY_NUMBER, expect=fail)


def test_a_tag_of_minus_100_is_no_label(prepare):
    prepare("a -100\nb X\n", *BY_NUMBER)
    assert written() == ([[1, 3, 4, 2]], [[-100, -100, 0, -100]], ["X"])
    assert "The tags are all missing." in prepare("a -100\n", *BY_NUMBER)
    assert written() == ([[1, 3, 2]], [[-100] * 3], None)


def test_a_contraction_is_skipped_whatever_the_number_of_columns(prepare):
    content = "1\ta\tX\n2-3\tab\t_\n2\ta\tX\n3\tb\tY\n"
    prepare(content, "--tokenizer", "pieces.json", "--words", "2", "--tags", "3")
    assert written() == ([[1, 3, 3, 4, 2]], [[-100, 0, 0, 1, -100]], ["X", "Y"])


@pytest.mark.parametrize("first", ["1-2", "1-4", "0.1"])
def test_a_file_may_start_with_an_id_that_is_no_word(prepare, first):
    prepare(
        f"{first}\tab\t_\n1\ta\tX\n2\tb\tY\n", "--tokenizer", "pieces.json", "--words", "2", "--tags", "3"
    )
    assert written() == ([[1, 3, 4, 2]], [[-100, 0, 1, -100]], ["X", "Y"])


def test_conllu_has_only_its_real_words(prepare):
    rows = [("1-2", "ab", "_"), ("1", "a", "ADP"), ("2", "b", "DET"), ("2.1", "b", "X"), ("3", "=", "SYM")]
    content = "#text = ab =\n" + "".join(f"{i}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for i, word, tag in rows)
    flags = ("--tokenizer", "pieces.json", "--tags", "4", "--words")
    prepare(content, *flags, "2", name="x.conllu")
    assert written() == ([[1, 3, 4, 7, 2]], [[-100, 0, 1, 2, -100]], ["ADP", "DET", "SYM"])
    assert "give --words 2" in prepare(content, *flags, "1", name="x.conllu", expect=fail)


def test_lists_of_words_in_other_formats(prepare, capsys):
    expected = (IDS, LABELS, ["B-X", "I-X", "O"])
    prepare(json_lines_of(words=WORDS, tags=TAGS), *BY_NAME, name="x.jsonl")
    assert written() == expected
    numbered = [{"words": words, "tags": tags} for words, tags in zip(WORDS, [[0, 1], [2, 2]], strict=True)]
    prepare(json.dumps(numbered), *BY_NAME, name="x.json")
    assert written() == (IDS, LABELS, None)
    prepare(json.dumps(numbered), *BY_NAME, "--label-names", *expected[2], name="x.json")
    assert written() == expected

    tags = datasets.Sequence(datasets.ClassLabel(names=["z", "y", "x"]))
    data = datasets.Dataset.from_list([*numbered, {"words": ["a"], "tags": [-1]}]).cast_column("tags", tags)
    data.to_parquet("x.parquet")
    capsys.readouterr()
    succeed(capsys, "prepare", "x.parquet", "-o", "out", *BY_NAME)
    assert written() == ([*IDS, [1, 3, 2]], [*LABELS, [-100] * 3], ["z", "y", "x"])


@pytest.mark.parametrize(("train", "dev", "label"), [(CONLL, "a O\n", 2), ("a 0\nb 5\n", "a 5\n", 5)])
def test_another_split_gets_the_same_ids(prepare, train, dev, label):
    prepare(train, *BY_NUMBER)
    Path("out").rename("train")
    prepare(dev, *BY_NUMBER, "--labels-from", "train")
    assert stored("out", "labels") == [[-100, label, -100]]


def test_a_word_without_tokens_shifts_no_tag(prepare):
    said = prepare(
        json_lines_of(words=[["a", "\u200b", "", "b"]], tags=[[0, 1, 2, 3]]), *BY_NAME, name="x.jsonl"
    )
    assert stored("out", "labels") == [[-100, 0, 3, -100]]
    assert r"no token of 2 words, whose tags are therefore left out; the first is '\u200b' in x.jsonl" in said


def test_a_tokenizer_that_marks_spaces_gets_them(prepare):
    core = Tokenizer(models.BPE({"a": 0, "b": 1, "Ġ": 2, "Ġa": 3, "Ġb": 4}, [("Ġ", "a"), ("Ġ", "b")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.save("pieces.json")
    prepare("ab X\nb Y\n", *BY_NUMBER)
    assert written() == ([[3, 1, 4]], [[0, -100, 1]], ["X", "Y"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a O\nb\n", "line 2: 'b' has 1 field separated by spaces, but line 1 has 2"),
        ("a O\n\na b O\n", "line 3: 'a b O' has 3 fields"),
        ("word\ttag\na\tO\n", "line 1: this is a header"),
        ("a,O\n", "line 1: there is no column '2'"),
        ("a O\n\nb o\n", "the sentence at line 3: column '2' has 'o', but earlier 'O'"),
        ("\n", "no example"),
    ],
)
def test_a_fault_in_conll_is_named_with_its_line(prepare, content, message):
    assert message in prepare(content, *BY_NUMBER, expect=fail)


@pytest.mark.parametrize(
    ("words", "tags", "message"),
    [
        (["a", "b"], [0], "there are 2 words but 1 tag"),
        ("a b", [0, 1], "'a b', where it needs a list"),
        ([None], [0], "has a null"),
        (["a"], [None], "needs a label"),
        (["a"], [[0]], "one number or one name"),
        (["a"], [0.5], "whole numbers from 0"),
        (["a"], [-1], "whole numbers from 0"),
    ],
)
def test_a_fault_in_a_record_is_named_with_its_line(prepare, words, tags, message):
    complaint = prepare(
        json_lines_of(words=[["a"], words], tags=[[0], tags]), *BY_NAME, name="x.jsonl", expect=fail
    )
    assert "x.jsonl, line 2: " in complaint
    assert message in complaint


def test_conll_as_plain_lines_is_told_the_flags(prepare):
    assert "--words 1 --tags 2" in prepare(CONLL, "--tokenizer", "pieces.json", name="x.conll", expect=fail)
