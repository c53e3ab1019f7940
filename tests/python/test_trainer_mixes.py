"""The Trainer on mixes, on concatenated rows, and after a resize."""

import copy
import json
from collections import Counter

import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers

import snugbatch

WEIGHTS = {"a": 3, "b": 1}
ROWS = {"layout": "concatenated", "max_length": 8}


def mixed_task():
    model, data = runs.task("llama", "CausalLM", count=24)
    rows = data["input_ids"]
    corpus = snugbatch.concat({"a": snugbatch.Corpus(rows[:8]), "b": snugbatch.Corpus(rows[8:])})
    return model, {"input_ids": rows, "labels": rows}, corpus


def own_collator(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row["input_ids"]) for row in rows], True, -100)
    return {"input_ids": ids.clamp(min=0), "attention_mask": ids >= 0, "labels": ids}


@pytest.mark.parametrize("collator", [None, own_collator])
def test_a_mix_trains_like_the_oracle(tmp_path, collator):
    model, data, corpus = mixed_task()
    reference = copy.deepcopy(model)
    options = {"weights": WEIGHTS, "weigh_by": "examples", "epoch_size": 12}
    trainer = runs.trainer(
        tmp_path, model, corpus, options, settings={"max_steps": 6}, data_collator=collator
    )
    trainer.train()
    assert Counter(each < 8 for step in trainer.steps for each in step) == {True: 27, False: 9}
    assert trainer.losses() == pytest.approx(
        tiny_models.descend(reference, data, trainer.steps, runs.RATE), rel=1e-3
    )
    assert trainer.evaluate()["eval_loss"] == pytest.approx(
        tiny_models.mean_loss(model, data, range(24)).item(), 1e-4
    )


class Anneal(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, train_dataloader, **parts):
        if train_dataloader.epoch >= 1:
            train_dataloader.set_weights({"a": 1, "b": 0})


def test_a_callback_changes_the_weights_and_a_resume_follows(tmp_path):
    def train(**resume):
        model, _, corpus = mixed_task()
        # The later epochs have far fewer batches, since "a" has the long examples.
        corpus = snugbatch.concat(
            {"a": snugbatch.Corpus([[5] * 12] * 8), "b": snugbatch.Corpus([[6, 7]] * 16)}
        )
        settings = {"max_steps": 12, "save_strategy": "steps", "save_steps": 3}
        options = {"weights": {"a": 0, "b": 1}, "epoch_size": 48}
        trainer = runs.trainer(tmp_path, model, corpus, options, settings=settings, callbacks=[Anneal()])
        trainer.train(**resume)
        return trainer.steps

    steps = train()
    assert [{each < 8 for each in step} for step in steps] == [{False}] * 4 + [{True}] * 8
    for step in (3, 6, 12):
        assert train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{step}")) == steps[step:]


def test_a_checkpoint_has_the_weights_that_its_own_step_set(tmp_path):
    class AtStepEnd(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, train_dataloader, **parts):
            train_dataloader.set_weights({"a": 1, "b": 0})

    model, _, corpus = mixed_task()
    settings = {"max_steps": 1, "save_strategy": "steps", "save_steps": 1}
    runs.trainer(
        tmp_path, model, corpus, {"weights": WEIGHTS}, settings=settings, callbacks=[AtStepEnd()]
    ).train()
    saved = json.loads((tmp_path / "checkpoint-1/trainer_state.json").read_text())
    assert saved["stateful_callbacks"]["SnugbatchCallback"]["loader"]["weights"][-1] == [1, [1, 0]]


def test_weights_for_a_loader_that_training_would_not_use_are_refused(tmp_path):
    model, _, corpus = mixed_task()
    loader = runs.trainer(tmp_path, model, corpus, {"weights": WEIGHTS}).get_train_dataloader()
    with pytest.raises(ValueError, match=r"has not begun with this loader.* TrainerCallback"):
        loader.set_weights({"a": 1, "b": 0})


@pytest.mark.parametrize("collator", [None, own_collator])
def test_sources_that_were_not_joined_are_refused(tmp_path, collator):
    model, _, corpus = mixed_task()
    trainer = runs.Trainer(model, runs.arguments(tmp_path), collator, {"a": corpus, "b": corpus})
    with pytest.raises(TypeError, match=r"snugbatch\.concat"):
        trainer.train()


def test_weights_that_change_the_length_need_max_steps(tmp_path):
    corpus = snugbatch.concat({"a": snugbatch.Corpus([[5] * 12] * 8), "b": snugbatch.Corpus([[6, 7]] * 16)})
    trainer = runs.trainer(tmp_path, mixed_task()[0], corpus, {"weights": WEIGHTS}, callbacks=[Anneal()])
    with pytest.raises(ValueError, match="set max_steps"):
        trainer.train()


def test_a_resize_that_leaves_no_full_step_goes_on_with_the_next_epoch(tmp_path):
    def make(batch_size):
        settings = {"per_device_train_batch_size": batch_size, "dataloader_drop_last": True}
        settings |= {"save_strategy": "steps", "save_steps": 3}
        return runs.trainer(
            tmp_path, *runs.task("llama", "CausalLM", count=24), settings=settings, resize_on_resume=True
        )

    make(3).train()
    second = make(6)
    second.train(str(tmp_path / "checkpoint-3"))
    assert sorted(each for step in second.steps for each in step) == list(range(24))


def test_concatenated_rows_have_the_loss_of_every_prediction(tmp_path):
    model, data, corpus = mixed_task()
    reference = copy.deepcopy(model)
    options = ROWS | {"weights": WEIGHTS, "epoch_size": 48}
    trainer = runs.trainer(tmp_path, model, corpus, options, settings={"max_steps": 1})
    losses = []
    for batch in trainer.get_train_dataloader():
        for example, start, length in zip(batch.example_ids, batch.starts, batch.lengths, strict=True):
            ids = torch.tensor(data["input_ids"][example][start : start + length + 1])
            logits = reference(ids[None, :length]).logits[0, : len(ids) - 1]
            losses += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none").tolist()
    trainer.train()
    assert trainer.losses() == pytest.approx([sum(losses) / len(losses)], rel=1e-4)
    assert trainer.evaluate()["eval_loss"] > 0


@pytest.mark.parametrize("culprit", ["label smoothing", "compute_loss_func", "LlamaForCausalLM"])
def test_concatenated_rows_are_refused_if_the_loss_ignores_shift_labels(tmp_path, culprit):
    model, _, corpus = mixed_task()
    if culprit == "LlamaForCausalLM":
        usual = model.loss_function
        model.loss_function = lambda *given, shift_labels=None, **named: usual(*given, **named)
    settings = {"label_smoothing_factor": 0.1 * (culprit == "label smoothing")}
    named = {"compute_loss_func": print} if culprit == "compute_loss_func" else {}
    with pytest.raises(ValueError, match=f"but {culprit} reads labels"):
        runs.trainer(tmp_path, model, corpus, ROWS, settings=settings, **named).train()


def test_a_resume_with_another_batch_size_needs_a_word(tmp_path):
    def make(batch_size, **named):
        settings = {
            "num_train_epochs": 1,
            "per_device_train_batch_size": batch_size,
            "save_strategy": "steps",
            "save_steps": 1,
        }
        return runs.trainer(tmp_path, *runs.task("llama", "CausalLM", count=24), settings=settings, **named)

    first = make(3)
    first.train()
    checkpoint = str(tmp_path / "checkpoint-1")
    with pytest.raises(ValueError, match=r"batch_size was 3 and is 2.* resize_on_resume=True"):
        make(2).train(checkpoint)
    second = make(2, resize_on_resume=True)
    second.train(checkpoint)
    assert sorted(first.steps[0] + [each for step in second.steps for each in step]) == list(range(24))
    assert second.state.global_step == second.state.max_steps == 6
