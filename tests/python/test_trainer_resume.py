"""The Trainer resumes, also from the entries of earlier checkpoints in tests/stored."""

import json
import shutil
from pathlib import Path

import pytest
import tiny_models
import tokenizers
import torch
import trainer_runs as runs
import transformers

import snugbatch

STORED = runs.ROOT / "tests/stored"


def with_dropout(folder, **settings):
    """Three steps an epoch, the last of one batch."""
    model, data = runs.task("bert", "SequenceClassification", count=14, hidden_dropout_prob=0.3)
    settings = {"optim": "adamw_torch", "lr_scheduler_type": "linear", "num_train_epochs": 3} | settings
    return runs.trainer(folder, model, data, settings=settings)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    trainer = with_dropout(tmp_path_factory.mktemp("run"), save_strategy="steps", save_steps=1)
    trainer.train()
    return trainer


@pytest.mark.parametrize("step", [1, 3, 5])
def test_resume_is_exact(tmp_path, unbroken, step):
    trainer = with_dropout(tmp_path, restore_callback_states_from_checkpoint=step == 5)
    trainer.train(f"{unbroken.args.output_dir}/checkpoint-{step}")
    assert trainer.steps == unbroken.steps[step:]
    assert trainer.state.log_history[:-1] == unbroken.state.log_history[:-1]
    assert [entry["epoch"] for entry in trainer.state.log_history[:4]] == pytest.approx([0.4, 0.8, 1, 1.4])
    assert torch.equal(tiny_models.weights(trainer.model), tiny_models.weights(unbroken.model))


@pytest.mark.parametrize("accumulation", [1, 3])
def test_resume_with_another_accumulation_finishes_every_epoch(tmp_path, unbroken, accumulation):
    trainer = with_dropout(tmp_path, gradient_accumulation_steps=accumulation)
    trainer.train(f"{unbroken.args.output_dir}/checkpoint-4")
    seen = [each for step in unbroken.steps[:4] + trainer.steps for each in step]
    assert [sorted(seen[start : start + 14]) for start in range(0, len(seen), 14)] == 3 * [list(range(14))]
    assert trainer.state.global_step == trainer.state.max_steps == 4 + len(trainer.steps)


def test_a_run_that_has_finished_takes_no_further_step(tmp_path, unbroken):
    trainer = with_dropout(tmp_path, max_steps=4)
    trainer.train(f"{unbroken.args.output_dir}/checkpoint-4")
    assert (trainer.steps, trainer.state.global_step) == ([], 4)


def test_resume_refuses_another_plan_and_a_foreign_checkpoint(tmp_path, unbroken):
    with pytest.raises(ValueError, match="batch_size"):
        with_dropout(tmp_path, per_device_train_batch_size=4).train(
            f"{unbroken.args.output_dir}/checkpoint-1"
        )

    with_dropout(tmp_path, max_steps=1, save_strategy="steps").train()
    path = tmp_path / "checkpoint-1/trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["SnugbatchCallback"]
    path.write_text(json.dumps(state))
    with pytest.raises(ValueError, match="ignore_data_skip"):
        with_dropout(tmp_path).train(True)
    trainer = with_dropout(tmp_path, ignore_data_skip=True)
    trainer.train(True)
    assert trainer.steps[0] == unbroken.steps[0]


def resume_from_stored(trainer, checkpoint, name):
    """Resumes with a stored file as the checkpoint's entry. Today's Trainer must have written the same."""
    path = shutil.copytree(checkpoint, Path(trainer.args.output_dir, "stored")) / "trainer_state.json"
    state, stored = json.loads(path.read_text()), json.loads((STORED / name).read_text())
    written = state["stateful_callbacks"].pop("SnugbatchCallback")
    state["stateful_callbacks"] |= stored
    path.write_text(json.dumps(state))
    trainer.train(str(path.parent))
    assert {"SnugbatchCallback": written} == stored


def test_a_checkpoint_of_version_1(tmp_path, unbroken):
    trainer = with_dropout(tmp_path)
    resume_from_stored(trainer, Path(unbroken.args.output_dir, "checkpoint-4"), "1/trainer.json")
    assert trainer.steps[:3] == [[8, 2, 6, 9, 11, 4], [12, 7, 13], [10, 2, 5, 12, 7, 13]]
    assert trainer.state.global_step == 9


class Reweighing(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, train_dataloader, **parts):
        train_dataloader.set_weights({"a": 1, "b": 2}, 1)


class OwnCollator(transformers.DataCollatorForSeq2Seq):
    pass


@pytest.mark.parametrize("name", ["trainer", "trainer_collator"])
def test_a_checkpoint_of_version_2(tmp_path, name):
    def make(batch_size, max_steps, **named):
        model, data = runs.task("t5", "Seq2SeqLM", count=12)
        corpus = snugbatch.concat(dict.fromkeys("ab", snugbatch.Corpus(data)))
        options = {"weights": {"a": 3, "b": 1}, "batch_size": batch_size}
        settings = {"max_steps": max_steps, "save_strategy": "steps"}
        collator = OwnCollator(tiny_models.tokenizer()) if name == "trainer_collator" else None
        return runs.trainer(
            tmp_path, model, corpus, options, settings=settings, data_collator=collator, **named
        )

    make(3, 1, callbacks=[Reweighing()]).train()
    make(4, 2, resize_on_resume=True).train(True)
    trainer = make(4, 5)
    resume_from_stored(trainer, tmp_path / "checkpoint-2", f"2/{name}.json")
    assert trainer.steps == [[2, 5, 3, 17, 3, 2, 10, 12], [4, 19, 11, 9], [21, 13, 0, 20, 8, 6]]


def test_a_run_of_the_first_release_goes_on_with_its_cuts_and_applies_its_masks(tmp_path):
    """That release kept no final token when it truncated, and left out the column of a loss mask."""
    model, data = runs.task("llama", "CausalLM")
    settings = {"save_strategy": "steps", "save_steps": 5}
    options = {"max_length": 6, "overlong": "truncate"}
    first = runs.trainer(tmp_path, model, data, options, settings=settings)
    first.train()

    tokenizer = tiny_models.tokenizer()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", tiny_models.EOS)]
    )
    masks = {"loss_mask": [[0, 0] + [1] * (len(row) - 2) for row in data["input_ids"]]}
    rows = [row[:6] for row in data["input_ids"]]
    expected = {"input_ids": rows, "labels": [[-100, -100, *row[2:]] for row in rows]}
    checkpoint = tmp_path / "checkpoint-5"
    reference = type(model).from_pretrained(checkpoint)
    second = runs.trainer(tmp_path, model, data | masks, options, processing_class=tokenizer)
    second.train(str(checkpoint))
    assert second.steps == first.steps[5:]
    loss = tiny_models.mean_loss(reference, expected, [n for n in second.steps[0] if len(rows[n]) > 2])
    assert second.losses()[-1] == pytest.approx(loss.item(), 1e-4)
