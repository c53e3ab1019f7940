"""The Trainer and the examples on a GPU. They need no `datasets`, and the CPU runs the same code."""

import copy
import os

import pytest
import tiny_models
import torch
import trainer_runs as runs

import snugbatch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not (snugbatch._core.WITH_CUDA and torch.cuda.is_available()):
            assert os.environ.get("SNUGBATCH_REQUIRE_CUDA", "0") == "0", "no usable GPU"
            pytest.skip("no usable GPU")
        if torch.cuda.device_count() > 1:
            pytest.skip("a Trainer takes one GPU for each process; name one in CUDA_VISIBLE_DEVICES")
    return request.param


def trainer_on(device, folder, model, data, options=None, **settings):
    settings["use_cpu"] = device == "cpu"
    return runs.trainer(folder, model, snugbatch.Corpus(data), options, settings=settings)


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("bert", "SequenceClassification", {"fixed_shapes": True, "num_buckets": 2}),
        ("roberta", "TokenClassification", {"layout": "packed", "max_length": 16, "batch_size": 2}),
        ("llama", "CausalLM", {"layout": "flat", "max_tokens": 24}),
        ("t5", "Seq2SeqLM", {"max_tokens": 40}),
        ("gpt2", "CausalLM", {"stream_bytes": 1 << 20}),
    ],
    ids=str,
)
def test_steps_match_examples_run_alone_on_the_cpu(tmp_path, device, family, head, options):
    model, data = runs.task(family, head)
    trainer = trainer_on(device, tmp_path, model, data, options)
    runs.assert_trains_like_the_oracle(trainer, data)
    batch = next(iter(trainer.get_train_dataloader()))
    assert batch["input_ids"].device.type == model.device.type == device


def test_predictions_come_in_input_order(tmp_path, device):
    model, data = runs.task("bert", "TokenClassification")
    reference = copy.deepcopy(model)
    output = trainer_on(device, tmp_path, model, data).predict(snugbatch.Corpus(data))
    runs.assert_predicts(reference, data, output)


def test_packed_rows_train_in_bfloat16(tmp_path, device):
    model, data = runs.task("llama", "CausalLM")
    reference = copy.deepcopy(model)
    options = {"layout": "packed", "max_length": 16, "batch_size": 2}
    trainer = trainer_on(device, tmp_path, model, data, options, bf16=True)
    trainer.train()
    losses = tiny_models.descend(reference, data, trainer.steps, runs.RATE)
    assert trainer.losses() == pytest.approx(losses, rel=0.02)


def test_resume_ends_with_the_weights_of_an_unbroken_run(tmp_path, device):
    task = ("bert", "SequenceClassification")
    unbroken = trainer_on(device, tmp_path, *runs.task(*task), save_strategy="steps", save_steps=2)
    unbroken.train()
    resumed = trainer_on(device, tmp_path, *runs.task(*task))
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert resumed.steps == unbroken.steps[2:]
    runs.assert_same_weights(resumed.model, unbroken.model)


# An example takes the GPU if there is one.
@pytest.mark.parametrize(
    ("script", "family", "head", "extra"),
    [
        ("finetune_encoder.py", "bert", "SequenceClassification", ["--dev", "corpus", "--max-length", 11]),
        ("finetune_causal.py", "gpt2", "CausalLM", ["--max-length", 8, "--epochs", 2]),
    ],
)
def test_an_example_lowers_the_loss(tmp_path, monkeypatch, capsys, caplog, script, family, head, extra):
    monkeypatch.chdir(tmp_path)
    model, data = runs.task(family, head)
    model.save_pretrained("model")
    tiny_models.tokenizer().save_pretrained("model")
    snugbatch.save(snugbatch.Corpus(data), "corpus")
    runs.example(
        script, "model", "corpus", "--max-steps", 3, "--learning-rate", 0.005, "--output", "out", *extra
    )
    assert ("eval_accuracy" if "--dev" in extra else "step 3: loss") in capsys.readouterr().out
    assert ("truncated" in caplog.text) == ("--dev" in extra)
    tuned = type(model).from_pretrained("out")
    assert tiny_models.mean_loss(tuned, data, range(17)) < tiny_models.mean_loss(model, data, range(17))
