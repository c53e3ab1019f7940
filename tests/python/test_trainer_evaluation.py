"""snugbatch.hf in one process: evaluation, prediction, and the mixin on other trainers."""

import numpy as np
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers

import snugbatch.hf


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("bert", "SequenceClassification", {"max_tokens": 24}),
        ("bert", "Regression", {"fixed_shapes": True}),
        ("bert", "QuestionAnswering", {}),
        ("bert", "TokenClassification", {"fixed_shapes": True, "num_buckets": 2}),
        ("gpt2", "CausalLM", {"layout": "packed", "max_length": 16, "indices": [0, 1]}),
        ("t5", "Seq2SeqLM", {}),
    ],
    ids=str,
)
def test_predictions_are_in_input_order_and_every_label_weighs_the_same(tmp_path, family, head, options):
    model, data = runs.task(family, head)
    trainer = runs.trainer(tmp_path, model, data, options, settings={"dataloader_drop_last": True})
    output = trainer.predict(trainer.eval_dataset)
    runs.assert_predicts(model, data, output)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(output.metrics["test_loss"])


@pytest.mark.parametrize("concat", [True, False])
def test_metrics_see_input_order(tmp_path, concat):
    model, data = runs.task("bert", "TokenClassification")
    seen = []
    settings = {"include_for_metrics": ["inputs", "loss"], "eval_do_concat_batches": concat}
    trainer = runs.trainer(
        tmp_path,
        model,
        data,
        settings=settings | {"eval_accumulation_steps": 2},
        compute_metrics=lambda found: seen.append(found) or {"answer": 42},
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
    )
    assert trainer.evaluate({"dev": trainer.eval_dataset})["eval_dev_answer"] == 42
    (found,) = seen
    assert len(found.losses) == len(found.predictions) == 17
    for number, row in enumerate(data["input_ids"]):
        best = model(torch.tensor([row])).logits[0].argmax(-1).tolist()
        for results, expected in [
            (found.inputs, row),
            (found.label_ids, data["labels"][number]),
            (found.predictions, best),
        ]:
            assert np.ravel(results[number])[: len(row)].tolist() == expected


def test_metrics_by_batch_are_told_the_last(tmp_path):
    calls = []

    def count(found, compute_result):
        calls.append((len(found.label_ids), compute_result))
        return {"rows": sum(rows for rows, _ in calls)}

    model, data = runs.task("bert", "SequenceClassification")
    settings = {"batch_eval_metrics": True}
    trainer = runs.trainer(
        tmp_path, model, data, {"fixed_shapes": True}, settings=settings, compute_metrics=count
    )
    assert trainer.evaluate()["eval_rows"] == 17
    assert [last for _, last in calls] == [False] * 5 + [True]


def test_predict_needs_no_labels_and_drops_no_example(tmp_path):
    model, data = runs.task("bert", "SequenceClassification")
    unlabelled = snugbatch.Corpus(data["input_ids"])
    output = runs.trainer(tmp_path, model, data).predict(unlabelled)
    assert output.predictions.shape == (17, 2)
    assert output.label_ids is None
    assert "test_loss" not in output.metrics
    with pytest.raises(ValueError, match="max_length"):
        runs.trainer(tmp_path, model, data, {"max_length": 6, "overlong": "drop"}).predict(unlabelled)


@pytest.mark.parametrize(
    ("family", "head", "side"), [("t5", "Seq2SeqLM", "right"), ("gpt2", "CausalLM", "left")]
)
def test_seq2seq_trainer_generates_in_input_order(tmp_path, family, head, side):
    model, data = runs.task(family, head, count=5)
    tokenizer = tiny_models.tokenizer(padding_side=side)
    trainer = runs.trainer(
        tmp_path,
        model,
        data,
        kind=runs.snippet("transformers' Trainer", 1)["Seq2SeqTrainer"],
        args=runs.arguments(tmp_path, transformers.Seq2SeqTrainingArguments, predict_with_generate=True),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        processing_class=tokenizer,
    )
    trainer.train()
    output = trainer.predict(trainer.eval_dataset, max_new_tokens=3, min_new_tokens=3)
    assert output.metrics["test_loss"] == pytest.approx(
        tiny_models.mean_loss(model, data, range(5)).item(), 1e-4
    )
    for row, predicted in zip(data["input_ids"], output.predictions, strict=True):
        expected = model.generate(torch.tensor([row]), max_new_tokens=3, min_new_tokens=3)[0].tolist()
        padding = (-100, tiny_models.PAD)
        assert [t for t in predicted.tolist() if t not in padding] == [
            t for t in expected if t not in padding
        ]


def test_a_decoder_generates_from_left_padding_whatever_the_tokenizer_says(tmp_path):
    model, data = runs.task("llama", "CausalLM", count=5)
    trainer = runs.trainer(
        tmp_path,
        model,
        data,
        kind=runs.snippet("transformers' Trainer", 1)["Seq2SeqTrainer"],
        args=runs.arguments(tmp_path, transformers.Seq2SeqTrainingArguments, predict_with_generate=True),
        processing_class=tiny_models.tokenizer(padding_side="right"),
    )
    output = trainer.predict(trainer.eval_dataset, max_new_tokens=3, min_new_tokens=3)
    for row, predicted in zip(data["input_ids"], output.predictions.tolist(), strict=True):
        expected = model.generate(torch.tensor([row]), max_new_tokens=3, min_new_tokens=3)[0].tolist()
        padding = (-100, tiny_models.PAD)
        assert [t for t in predicted if t not in padding] == [t for t in expected if t not in padding]


@pytest.mark.parametrize("options", [{"max_tokens": 12}, {"fixed_shapes": True, "num_buckets": 2}], ids=str)
def test_the_parts_of_split_examples_are_in_order(tmp_path, options):
    runs.assert_parts_are_in_order(tmp_path, options)


def test_a_scalar_output_reaches_the_metrics_once_for_each_example(tmp_path):
    model, data = runs.task("mixtral", "CausalLM", count=5, output_router_logits=True)
    seen = []
    trainer = runs.trainer(
        tmp_path, model, data, {"batch_size": 1}, compute_metrics=lambda found: seen.append(found) or {}
    )
    trainer.evaluate()
    router_losses, logits = seen[0].predictions
    expected = [model(torch.tensor([row])).aux_loss.item() for row in data["input_ids"]]
    assert router_losses.tolist() == pytest.approx(expected)
    assert len(logits) == 5
