"""bench/python/learning.py, on generated data."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import snugbatch

BENCH = Path(__file__).parents[2] / "bench/python"


@pytest.fixture
def learning(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module("learning")


def generated(count):
    """An example repeats ten words of its class in a cycle, from a random one on, after a random number."""
    draw = np.random.default_rng(0)
    labels = draw.integers(2, size=count)
    rows = [
        [1, draw.integers(30, 60), *(10 + 10 * label + (draw.integers(10) + np.arange(length)) % 10), 2]
        for label, length in zip(labels, draw.integers(4, 14, count), strict=True)
    ]
    return snugbatch.Corpus({"input_ids": rows, "label": labels})


@pytest.mark.parametrize(("task", "count", "target"), [("classify", 1000, 90), ("causal", 250, 3.0)])
def test_every_way_learns(learning, task, count, target, tmp_path, monkeypatch, capsys):
    snugbatch.save(generated(count), tmp_path / "corpus")
    monkeypatch.setattr(sys, "argv", ["", task, str(tmp_path / "corpus"), "--seeds=2", f"--target={target}"])
    learning.main()
    _, _, *rows = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if "|" in line)
    assert [row[0].strip() for row in rows] == list(learning.WAYS)
    for _, steps, _, _, _, _, time_to_target in rows:
        assert abs(int(steps) - int(rows[0][1])) <= 1
        assert re.fullmatch(r" [\d.]+ s ", time_to_target)


@pytest.mark.parametrize("name", ["classify", "causal"])
def test_attention_across_examples_is_noticed(learning, name, monkeypatch):
    def across(projected, batch, causal):
        if "cu_seq_lens_q" in batch:
            return torch.nn.functional.scaled_dot_product_attention(*projected, is_causal=causal)
        return attend(projected, batch, causal)

    task = learning.TASKS[name](generated(50))
    learning.require_separation(task, task.model(0))
    attend = sys.modules["learning_model"].attend
    monkeypatch.setattr("learning_model.attend", across)
    with pytest.raises(AssertionError, match="not close"):
        learning.require_separation(task, task.model(0))


@pytest.mark.parametrize("name", ["classify", "causal"])
def test_flat_and_random_batches_train_the_same_weights(learning, name):
    task = learning.TASKS[name](generated(200))
    runs = [learning.Run(task, way, seed=1, target=0) for way in ("flat", "random")]
    for run in runs:
        run.model.double()
        run.train_until(1)
    torch.testing.assert_close(runs[0].model.state_dict(), runs[1].model.state_dict())


def test_no_held_out_phrase_is_part_of_a_training_phrase(learning):
    # Each sentence has two phrases of its own, and ends in a word that all share.
    phrases = [phrase for n in range(1, 1000, 2) for phrase in [(n,), (n, n + 1, 0), (n + 1, 0), (0,)]]
    held_out = sys.modules["learning_tasks"].hold_out_sentences(phrases).reshape(-1, 4)
    assert (held_out[:, :3] == held_out[:, :1]).all()
    assert not held_out[:, 3].any()
    assert 0.15 < held_out[:, 0].mean() < 0.25


def test_the_interval_is_paired(learning):
    # The differences 1, 2 and 3 have a standard deviation of 1, and Student's t for 2 degrees is 4.3027.
    margin = 4.3027 / 3**0.5
    found = learning.paired_interval([11, 52, 33], [10, 50, 30])
    assert found == pytest.approx((2, 2 - margin, 2 + margin), abs=1e-4)


@pytest.mark.parametrize(("target", "seconds"), [(40, 0), (60, 1), (70, 2), (75, 7), (81, None)])
def test_the_time_to_a_target_is_its_first_crossing(learning, target, seconds):
    points = [(0, 50), (2, 70), (4, 60), (8, 80)]
    accuracies = [learning.Point(time, value) for time, value in points]
    losses = [learning.Point(time, 100 - value) for time, value in points]
    assert learning.seconds_to(target, accuracies, lower_is_better=False) == seconds
    assert learning.seconds_to(100 - target, losses, lower_is_better=True) == seconds
