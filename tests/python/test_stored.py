"""What an earlier release stored opens whole. tests/stored/README.md says how those files were made."""

import json
from pathlib import Path

from examples_at_random import examples

import snugbatch

VERSION_1 = Path(__file__).parents[1] / "stored/1"


def test_a_corpus_of_version_1():
    corpus = snugbatch.load(VERSION_1 / "corpus")
    assert examples(corpus) == [{"input_ids": [i] * (1 + 7 * i % 11), "labels": i % 3} for i in range(40)]
    assert corpus.label_names == ["low", "médium", "high"]


def test_a_corpus_with_roles(tmp_path):
    corpus = snugbatch.load(VERSION_1 / "roles")
    assert len(set(corpus.roles.values())) == 7
    snugbatch.save(corpus, tmp_path / "again")
    written = {file.name: file.read_bytes() for file in (tmp_path / "again").iterdir()}
    assert written == {file.name: file.read_bytes() for file in (VERSION_1 / "roles").iterdir()}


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
