"""Two real processes over Gloo. two_ranks.py has the scenarios."""

import os
import subprocess
import sys

import pytest
import tiny_models
import torch
import trainer_runs as runs
import two_ranks
import whole_steps

import snugbatch


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    tiny_models.model(*two_ranks.DECODER).save_pretrained(folder / "gpt2")
    snugbatch.save(snugbatch.Corpus(tiny_models.rows(two_ranks.COUNT)), folder / "texts")
    one_rank = two_ranks.resumable(folder / "one", max_steps=7, save_strategy="steps")
    one_rank.train()
    torch.save(one_rank.steps, folder / "one/steps.pt")
    for name in whole_steps.CASES:
        torch.save(whole_steps.all_at_once(name), folder / f"{name}.pt")
    for name in whole_steps.WITH_FILLERS:
        torch.save(whole_steps.all_at_once(name, 3), folder / f"{name} of 3.pt")
    command = [sys.executable, two_ranks.__file__, folder]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return folder, subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=600
    ).stderr


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in two_ranks.SCENARIOS])
def test_scenario(launch, name):
    folder, errors = launch
    assert all((folder / f"{name}.{rank}").exists() for rank in (0, 1)), errors[-3000:]


def test_a_checkpoint_of_two_ranks_resumes_on_one(launch, tmp_path):
    data = tiny_models.columns(two_ranks.ENCODER[1], two_ranks.COUNT)
    options = {"batch_size": 2, "accumulation": 2, "seed": 42, "world_size": 2}
    shares = [snugbatch.Loader(snugbatch.Corpus(data), rank=rank, **options) for rank in (0, 1)]
    earlier = [first + second for first, second in zip(*(runs.steps_of(s, 2) for s in shares), strict=True)]
    trainer = two_ranks.resumable(tmp_path)
    trainer.train(str(launch[0] / "two/checkpoint-4"))
    two_ranks.assert_epochs(earlier[:4] + trainer.steps, 2)
    assert trainer.state.global_step == trainer.state.max_steps
