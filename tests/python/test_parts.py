"""Overlapping parts beside the tokenizer's own, and Python's errors for parts, crops and new objectives."""

import pytest
import transformers
from tokenizers import implementations

from snugbatch import Corpus, Loader, MaskedLM, Seq2Seq, SpanCorruption, micro_batches


@pytest.mark.parametrize(("max_length", "stride"), [(48, 0), (48, 7), (64, 16), (512, 128)])
@pytest.mark.parametrize("pairs", [False, True])
def test_parts_equal_the_tokenizers_overflowing_tokens(data, max_length, stride, pairs):
    bert = implementations.BertWordPieceTokenizer(str(data / "bert-base-uncased/vocab.txt"), lowercase=True)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bert._tokenizer)
    lines = [line.split("\t")[0] for line in (data / "sst2_dev.tsv").read_text().splitlines()[1:]]
    contexts = [" ".join(lines[n : n + n % 50]) or "a" for n in range(200)]
    texts = ([line[:40] for line in lines[-200:]], contexts) if pairs else (contexts,)
    expected = tokenizer(
        *texts,
        max_length=max_length,
        stride=stride,
        truncation="only_second" if pairs else True,
        return_overflowing_tokens=True,
        return_token_type_ids=True,
    )
    whole = tokenizer(*texts, return_token_type_ids=True)
    whole["question_length"] = [row.count(0) if pairs else 1 for row in whole["token_type_ids"]]
    options = {"split_prefix": "question_length", "split_overlap": stride, "split_suffix": 1}
    loader = Loader(Corpus(whole), batch_size=64, max_length=max_length, overlong="split", **options)
    found = []
    for batch in loader:
        columns = (batch.unpad(batch[name]).unbind() for name in ("input_ids", "token_type_ids"))
        for number, start, ids, types in zip(batch.example_ids, batch.starts, *columns, strict=True):
            found.append((int(number), int(start), ids.tolist(), types.tolist()))
    names = ("overflow_to_sample_mapping", "input_ids", "token_type_ids")
    assert len(found) > len(contexts)
    assert [(number, *rest) for number, _, *rest in sorted(found)] == list(
        zip(*(expected[name] for name in names), strict=True)
    )
    added = sum(map(len, expected["input_ids"])) - sum(map(len, whole["input_ids"]))
    assert loader.report().repeated_tokens == added


CORPUS = Corpus({"input_ids": [[5, 6], list(range(5, 45))], "question": [1, 7]})
SPLIT = {"max_length": 8, "overlong": "split"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (SPLIT | {"split_overlap": 8}, ValueError, "split_overlap"),
        (SPLIT | {"split_overlap": -1}, ValueError, "split_overlap is -1"),
        (SPLIT | {"split_overlap": 0.5}, TypeError, "split_overlap is 0.5"),
        (SPLIT | {"split_prefix": "question", "split_suffix": 1}, ValueError, "example 1 .*7"),
        (SPLIT | {"split_prefix": "query"}, ValueError, "split_prefix names .*'query'"),
        (SPLIT | {"split_prefix": "input_ids"}, ValueError, "split_prefix names 'input_ids'"),
        (SPLIT | {"split_prefix": [1, 7]}, TypeError, "an integer or a column's name"),
        (SPLIT | {"split_suffix": "question"}, TypeError, "split_suffix is 'question'"),
        ({"split_overlap": 2}, ValueError, "split"),
        ({"truncation_side": "random"}, ValueError, "truncate"),
        ({"padding_side": "random"}, ValueError, "padding_side"),
        ({"max_tokens": {"labels": 8}}, ValueError, "max_tokens names 'labels'.*Seq2Seq"),
        ({"max_tokens": {"input_ids": 8}}, ValueError, "example 1 .*40"),
        ({"max_tokens": {"input_ids": 1.5}}, TypeError, "a dict from names to integers"),
        ({"pad_to_multiple_of": {"input_ids": 0}}, ValueError, "pad_to_multiple_of"),
        ({"host_lengths": "yes"}, TypeError, "host_lengths is 'yes'"),
        ({"objective": MaskedLM(3, 50, word_starts="words")}, ValueError, "word_starts names .*'words'"),
        ({"objective": MaskedLM(3, 50, word_starts="question")}, ValueError, "one for each token"),
        ({"objective": MaskedLM(3, 50, word_starts=True)}, TypeError, "a column's name"),
        ({"objective": MaskedLM(3, 50, random_ids=(9, 9))}, ValueError, "random_ids"),
        ({"objective": MaskedLM(3, 50, random_ids=9)}, TypeError, "two integers"),
        ({"objective": SpanCorruption(99, 1, num_sentinels=1)}, ValueError, "example 1 .*num_sentinels"),
        ({"objective": SpanCorruption(99, 1, density=15)}, ValueError, "density is 15"),
        ({"objective": SpanCorruption("<extra_id_0>", 1)}, TypeError, "first_sentinel_id"),
        ({"objective": SpanCorruption(99, 1), "layout": "flat"}, ValueError, "padded layout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        Loader(CORPUS, batch_size=2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": SpanCorruption(99, 1)},
        {"objective": MaskedLM(3, 50, word_starts="labels"), "seed": 0},
        {"max_length": 1, "overlong": "truncate", "truncation_side": "random"},
        {"objective": Seq2Seq(), "max_tokens": {"input_ids": 8, "labels": 8}},
    ],
)
def test_micro_batches_name_the_loader_for_what_they_lack(options):
    with pytest.raises(ValueError, match="use a Loader"):
        micro_batches({"input_ids": [[5, 6]], "labels": [[1, 0]]}, **options)


def test_a_range_is_not_taken_for_the_two_ends_of_random_ids():
    with pytest.raises(TypeError, match=r"random_ids takes \(low, high\), such as \(5, 7\)"):
        MaskedLM(3, 50, random_ids=range(5, 7))
