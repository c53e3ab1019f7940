"""Training runs that record what they were fed, for one process or several."""

import contextlib
import copy
import gc
import math
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tiny_models
import torch
import transformers

import snugbatch.hf

RATE = 0.05
ROOT = Path(__file__).parents[2]


def snippet(heading, number=0, **names):
    """Runs a block of docs/trainers.md, and returns its variables."""
    section = (ROOT / "docs/trainers.md").read_text(encoding="utf-8").split(f"\n## {heading}")[1]
    modules = (contextlib, math, snugbatch, torch, transformers)
    names |= {module.__name__: module for module in modules}
    exec(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[number], names)
    return names


def example(name, *arguments):
    path = str(ROOT / "examples/python" / name)
    with mock.patch.object(sys, "argv", [path, *map(str, arguments)]):
        runpy.run_path(path, run_name="__main__")


def steps_of(loader, epochs):
    """The numbers of the examples in each step."""
    steps = [[]]
    for batch in (batch for _ in range(epochs) for batch in loader):
        steps[-1] += batch.example_ids[: batch.num_examples].tolist()
        if batch.ends_step:
            steps.append([])
    return steps[:-1]


def assert_same_weights(model, reference):
    torch.testing.assert_close(tiny_models.weights(model), tiny_models.weights(reference), atol=1e-4, rtol=0)


def assert_trains_like_the_oracle(trainer, data):
    reference = copy.deepcopy(trainer.model).cpu()
    result = trainer.train()
    everyone = sorted(2 * list(range(len(data["input_ids"]))))
    assert sorted(each for step in trainer.steps for each in step) == everyone
    assert len(trainer.steps) == trainer.state.global_step == trainer.state.max_steps
    losses = tiny_models.descend(reference, data, trainer.steps, RATE)
    assert trainer.losses() == pytest.approx(losses, rel=1e-3)
    assert result.training_loss == pytest.approx(sum(losses) / len(losses), rel=1e-3)
    assert_same_weights(trainer.model, reference)


def arguments(folder, kind=transformers.TrainingArguments, **settings):
    """Plain SGD, so that weights show the size of each gradient, not just its direction."""
    defaults = {
        "optim": "sgd",
        "learning_rate": RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "num_train_epochs": 2,
        "per_device_train_batch_size": 3,
        "per_device_eval_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "dataloader_pin_memory": False,
        "disable_tqdm": True,
    }
    return kind(str(folder), **defaults | settings)


class Recording:
    """`steps` has this rank's examples for each optimizer step, and `sizes` the last step's batch sizes."""

    def train(self, *args, **named):
        self.steps = []
        return super().train(*args, **named)

    def get_batch_samples(self, *args):
        batches, count = super().get_batch_samples(*args)
        self.steps.append([each for batch in batches for each in batch.example_ids.tolist() if each >= 0])
        self.sizes = [batch.num_examples for batch in batches]
        return batches, count

    def losses(self):
        return [entry["loss"] for entry in self.state.log_history if "loss" in entry]


class Trainer(Recording, snugbatch.hf.Trainer):
    pass


def task(family, head, count=17, **settings):
    """A model and its data."""
    data = tiny_models.columns(head, count)
    if head == "Regression":
        head, settings = "SequenceClassification", settings | {"num_labels": 1}
    return tiny_models.model(family, head, **settings), data


def trainer(folder, model, data, options=None, kind=Trainer, settings=None, **named):
    gc.freeze()  # Each run collects garbage, and going through all imports takes longer than the run.
    dataset = data
    if isinstance(data, dict):
        import datasets  # Only here, since a GPU machine may lack it.

        dataset = datasets.Dataset.from_dict(data)
    named["args"] = named.get("args") or arguments(folder, **settings or {})
    return kind(model, train_dataset=dataset, eval_dataset=dataset, loader_options=options, **named)


def assert_parts_are_in_order(folder, options):
    model, data = task("bert", "TokenClassification")
    seen = []
    split = trainer(
        folder,
        model,
        data,
        options | {"max_length": 4, "overlong": "split"},
        settings={"include_for_metrics": ["inputs"]},
        compute_metrics=lambda found: seen.append(found) or {},
    )
    split.evaluate()
    parts = [row[start : start + 4] for row in data["input_ids"] for start in range(0, len(row), 4)]
    assert [[token for token in row if token >= 5] for row in seen[0].inputs.tolist()] == parts
    examples = [number for number, row in enumerate(data["input_ids"]) for _ in range(0, len(row), 4)]
    assert seen[0].example_ids.tolist() == examples
    starts = [start for row in data["input_ids"] for start in range(0, len(row), 4)]
    assert seen[0].starts.tolist() == starts
    output = split.predict(split.eval_dataset)
    assert (output.example_ids.tolist(), output.starts.tolist()) == (examples, starts)
    predictions, _, _ = output
    for part, logits in zip(parts, predictions, strict=True):
        np.testing.assert_allclose(
            logits[: len(part)], model(torch.tensor([part])).logits[0].detach(), atol=1e-4
        )


@torch.no_grad()
def assert_predicts(model, data, output):
    """`output` of `predict` has each example's own logits and labels, in order, and the mean loss."""
    numbers = range(len(data["input_ids"]))
    assert output.metrics["test_loss"] == pytest.approx(
        tiny_models.mean_loss(model, data, numbers).item(), 1e-4
    )
    predictions = output.predictions[0] if isinstance(output.predictions, tuple) else output.predictions
    assert len(predictions) == len(numbers)
    for number in numbers:
        inputs = tiny_models.alone(data, number)
        outputs = model(**inputs)
        expected = outputs.get("logits", outputs.get("start_logits"))[0]
        np.testing.assert_allclose(predictions[number][: len(expected)], expected, atol=1e-4)
        if "labels" in inputs:
            labels = inputs["labels"].flatten()
            np.testing.assert_allclose(np.ravel(output.label_ids[number])[: len(labels)], labels)
