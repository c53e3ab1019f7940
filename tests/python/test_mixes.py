"""Mixes and resizes from Python. The C++ tests have their rules."""

import json
import pickle

import numpy as np
import pytest
from commands import fail, succeed

import snugbatch
from snugbatch import Corpus, Loader

WEIGHTS = {"web": 0.75, "code": 0.25}


def sources():
    return {"web": Corpus([[1] * (1 + i % 9) for i in range(90)]), "code": Corpus([[2] * 20] * 5)}


def mix(**options):
    return Loader(
        snugbatch.concat(sources()), **{"weights": WEIGHTS, "epoch_size": 400, "batch_size": 4} | options
    )


def steps(loader, count):
    return [loader.next().example_ids.tolist() for _ in range(count)]


def test_sources_keep_their_names_and_their_order():
    corpus = snugbatch.concat(sources())
    for same in (corpus.to("cpu"), corpus.select(["input_ids"]), pickle.loads(pickle.dumps(corpus))):
        assert list(same.sources.items()) == [("web", 90), ("code", 5)]
    assert snugbatch.concat([corpus, corpus]).sources == {}
    report = Loader(corpus, batch_size=4).report()
    assert list(report.sources) == ["web", "code"]
    assert report.sources["code"] == snugbatch.SourceReport(5, 100, 5, 1, 1)
    assert "code: 100 tokens, 1.00 passes" in str(report)
    assert len({report, report}) == 1


def test_weights_may_be_any_numbers():
    expected = steps(mix(), 5)
    assert steps(mix(weights={"code": np.float32(1), "web": np.int64(3)}), 5) == expected


@pytest.mark.parametrize("weights", [{}, [0.75, 0.25], {"web": "much", "code": 1}])
def test_weights_of_the_wrong_type_are_refused(weights):
    for attempt in (lambda: mix(weights=weights), lambda: mix().set_weights(weights)):
        with pytest.raises(TypeError, match=r"weights is .* a number for each source"):
            attempt()


def test_sources_of_the_wrong_type_are_refused():
    with pytest.raises(TypeError, match="name must be a string, not 1"):
        snugbatch.concat({1: Corpus([[1]])})
    with pytest.raises(TypeError, match="item 'web' is list"):
        snugbatch.concat({"web": [[1]]})
    with pytest.raises(TypeError, match=r"snugbatch\.concat"):
        Loader(sources(), batch_size=1)
    with pytest.raises(ValueError, match="'code' has input_ids and 'chat' has input_ids, label"):
        snugbatch.concat(sources() | {"chat": Corpus({"input_ids": [[1]], "label": [0]})})


def test_a_padded_source_joins_another_that_has_a_mask_of_ones():
    padded = Corpus({"input_ids": [[5, 0]], "attention_mask": [[1, 0]]})
    with pytest.raises(ValueError, match="give the other source a mask of ones"):
        snugbatch.concat({"a": padded.select(["input_ids"]), "b": Corpus([[6, 7]])})
    whole = Corpus({"input_ids": [[6, 7]], "attention_mask": [[1, 1]]})
    assert snugbatch.concat({"a": padded, "b": whole}).lengths().tolist() == [1, 2]


def test_a_report_that_was_pickled_without_sources_has_none():
    report = mix().report()
    del vars(report)["sources"]
    assert pickle.loads(pickle.dumps(report)).sources == {}


@pytest.mark.parametrize("taken", [0, 3, 50])
def test_json_and_pickles_keep_the_weights_and_the_place(taken):
    loader = mix()
    steps(loader, taken)
    loader.set_weights({"web": 0.1, "code": 0.2})
    resumed, copied = mix(), pickle.loads(pickle.dumps(loader))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert resumed.state_dict() == loader.state_dict()
    assert steps(resumed, 60) == steps(copied, 60) == steps(loader, 60)


@pytest.mark.parametrize(
    "damage", [{"walk": [0.5]}, {"weights": [[0]]}, {"weights": [[0, ["a"]]]}, {"resizes": [[{}, 1]]}]
)
def test_a_damaged_state_is_refused(damage):
    with pytest.raises(ValueError, match=f"'{next(iter(damage))}' is damaged"):
        mix().load_state_dict(mix().state_dict() | damage)


def test_a_plain_loader_keeps_its_state_at_version_1():
    state = Loader(snugbatch.concat(sources()), batch_size=4).state_dict()
    assert list(state) == ["version", "plan_version", "epoch", "progress", "fingerprint"]
    assert state["version"] == 1


@pytest.fixture
def flags(tmp_path):
    for name, corpus in sources().items():
        snugbatch.save(corpus, tmp_path / name)
    return [
        "--source",
        "web",
        3,
        tmp_path / "web",
        tmp_path / "web",
        "--source",
        "code",
        1,
        tmp_path / "code",
    ]


def test_inspect_shows_what_a_mix_draws(capsys, flags):
    facts = json.loads(succeed(capsys, "inspect", *flags, "--epoch-size", 800, "--json"))
    code = {
        "examples": 5,
        "tokens": 100,
        "weight": 0.25,
        "epoch_examples": 10,
        "epoch_tokens": 200,
        "passes": 2,
    }
    assert facts["sources"]["code"] == code
    assert facts["sources"]["web"]["tokens"] == 900
    last = facts["strategies"][-1]
    assert (last["name"], last["report"]["tokens"]) == ("concatenated", 800)

    printed = succeed(
        capsys, "inspect", *flags, "--epoch-size", 800, "--max-length", 8, "--overlong", "split"
    )
    assert "batch-mates" not in printed
    options = next(line for line in printed.splitlines() if 'layout="concatenated"' in line).split(
        maxsplit=1
    )[1]
    assert eval(f"Loader(snugbatch.concat(sources()), {options})").report().cells == 800


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--source", "x", "0,5", "x"], "the weight '0,5'"),
        (["--source", "x", "x"], "needs a name, a weight and a corpus"),
        (["--source", "web", "1", "x"], "web is given twice"),
    ],
)
def test_inspect_names_a_wrong_source(capsys, flags, more, cause):
    assert cause in fail(capsys, "inspect", *flags, *more, status=2)


def test_inspect_takes_a_corpus_or_a_mix(capsys, flags):
    assert "either a CORPUS" in fail(capsys, "inspect", "x", *flags, status=2)
    assert "either a CORPUS" in fail(capsys, "inspect", status=2)
    assert "need --source" in fail(capsys, "inspect", "x", "--epoch-size", 5, status=2)
