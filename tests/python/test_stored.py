"""What an earlier release stored opens whole. tests/stored/README.md says how those files were made."""

import json
from pathlib import Path

import pytest
import torch
from examples_at_random import examples

import snugbatch

VERSION_1 = Path(__file__).parents[1] / "stored/1"


def assert_is_saved_as(corpus, folder, tmp_path):
    snugbatch.save(corpus, tmp_path / "again")
    written = {file.name: file.read_bytes() for file in (tmp_path / "again").iterdir()}
    assert written == {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_corpus_of_version_1():
    corpus = snugbatch.load(VERSION_1 / "corpus")
    assert examples(corpus) == [{"input_ids": [i] * (1 + 7 * i % 11), "labels": i % 3} for i in range(40)]
    assert corpus.label_names == ["low", "médium", "high"]


def test_a_corpus_with_roles(tmp_path):
    corpus = snugbatch.load(VERSION_1 / "roles")
    assert len(set(corpus.roles.values())) == 7
    assert_is_saved_as(corpus, VERSION_1 / "roles", tmp_path)


def test_a_corpus_with_frames_and_vectors(tmp_path):
    corpus = snugbatch.load(VERSION_1 / "frames")
    assert corpus.roles == {"audio": "sequence", "input_ids": "sequence", "teacher": "per_token"}
    assert examples(corpus) == [
        {"audio": [[0.5, 1], [1.5, 2], [2.5, 3]], "input_ids": [5], "teacher": [[1, 2, 3]]},
        {"audio": [[-1, -2]], "input_ids": [6, 7], "teacher": [[4, 5, 6], [7, 8, 9]]},
    ]
    batch = snugbatch.Loader(corpus, batch_size=2).next()
    assert (batch["audio"].dtype, batch["teacher"].dtype) == (torch.float16, torch.float32)
    assert_is_saved_as(corpus, VERSION_1 / "frames", tmp_path)


def test_a_state_of_version_1():
    loader = snugbatch.Loader(snugbatch.load(VERSION_1 / "corpus"), max_tokens=24, seed=7)
    loader.load_state_dict(json.loads((VERSION_1 / "loader.json").read_text()))
    assert [batch.example_ids.tolist() for batch in loader] == [
        [9, 31],
        [4, 12, 23],
        [20, 39],
        [34, 1],
        [13, 21, 10, 32],
        [18, 7, 29],
        [27, 16, 38, 35, 24, 2],
        [25],
    ]
    assert loader.epoch == 2


def test_a_state_of_version_2():
    corpus = snugbatch.load(VERSION_1 / "corpus")
    mix = {"weights": {"a": 3, "b": 1}, "epoch_size": 150, "seed": 7, "layout": "concatenated"}
    loader = snugbatch.Loader(
        snugbatch.concat({"a": corpus, "b": corpus}), max_length=12, batch_size=2, **mix
    )
    loader.load_state_dict(json.loads((VERSION_1.with_name("2") / "loader.json").read_text()))
    epochs = [[batch.example_ids.tolist() for batch in loader] for _ in range(3)]
    assert epochs[0] == [
        [60, 56, 43, 25, 55],
        [52, 13, 17, 43, 20, 71],
        [66, 61, 71, 18, 69, 73, 52],
        [65, 60, 17, 28],
    ]
    assert [epoch[0] for epoch in epochs[1:]] == [[7, 57, 41, 44, 64, 1], [15, 5, 33, 14, 38, 24, 15]]


PARTS = {"max_length": 6, "overlong": "split", "max_tokens": 48}
TWO_RANKS = {"rank": 1, "world_size": 2}
OPTIONS = {
    "parts": PARTS | {"split_overlap": 1, "split_prefix": 1, "split_suffix": 1},
    "parts with a column's prefix": PARTS | {"split_prefix": "label"},
    "crops": {
        "max_length": 6,
        "overlong": "truncate",
        "truncation_side": "random",
        "max_tokens": 48,
        "same_every_epoch": True,
    },
    "spans": {
        "objective": snugbatch.SpanCorruption(199, 50, density=0.3, mean_span=2),
        "max_tokens": {"input_ids": 64, "labels": 48},
        "pad_to_multiple_of": {"input_ids": 4, "labels": 2},
    },
    "segments": {"layout": "flat", "max_tokens": 48, "fixed_shapes": True, "short_segments": True},
    "balance": {"layout": "flat", "max_tokens": 24, "attention_break_even": 4, **TWO_RANKS},
    "context": {"layout": "flat", "max_tokens": 32, "context_size": 2, "context_rank": 1, **TWO_RANKS},
    "labels": {
        "weights": {"a": 3, "b": 1},
        "weigh_by": "labels",
        "epoch_size": 100,
        "objective": snugbatch.CausalLM(prompt_length="label"),
        "max_tokens": 48,
    },
}


def loader_with(options):
    corpus = snugbatch.load(VERSION_1 / "corpus")
    if isinstance(options.get("objective"), snugbatch.SpanCorruption):
        corpus = corpus.select(["input_ids"])
    if "weights" in options:
        corpus = snugbatch.concat({"a": corpus, "b": corpus})
    return snugbatch.Loader(corpus, seed=7, **options)


def following(loader):
    """The rest of the epoch, and the next epoch's first batch."""
    batches = [*loader, loader.next()]
    return [{"example_ids": each.example_ids.tolist(), "starts": each.starts.tolist()} for each in batches]


@pytest.mark.parametrize("name", OPTIONS)
def test_a_state_with_newer_options(name):
    folder = VERSION_1.with_name("2") if "weights" in OPTIONS[name] else VERSION_1
    stored = json.loads((folder / "options.json").read_text())[name]
    loader = loader_with(OPTIONS[name])
    loader.load_state_dict(stored["state"])
    assert loader.state_dict() == stored["state"]
    assert following(loader) == stored["following"]
