"""Each supported trainer: one step over unequal batches, and that trainer's own step over all the data."""

import functools
import gc
import tempfile

import datasets
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers
import trl
from trl.experimental.gkd import GKDConfig, GKDTrainer

import snugbatch.hf

COUNT = 12
datasets.disable_progress_bars()


def texts(count, seed, longest=12):
    return [" ".join(f"w{token}" for token in row) + " " for row in tiny_models.rows(count, seed, longest)]


def pairs(count):
    return {"prompt": texts(count, 0, 4), "chosen": texts(count, 1), "rejected": texts(count, 2)}


def reference_model():
    """Unlike the policy, or every reward would be 0."""
    return tiny_models.model("llama", "CausalLM", initializer_range=0.1)


def dpo(count):
    return (
        trl.DPOTrainer,
        tiny_models.model("llama", "CausalLM"),
        pairs(count),
        {"ref_model": reference_model()},
        {},
    )


def reward(count):
    model = tiny_models.model("llama", "SequenceClassification", num_labels=1)
    return trl.RewardTrainer, model, pairs(count), {}, {}


def kto(count, loss_type="kto"):
    data = {
        "prompt": texts(count, 0, 4),
        "completion": texts(count, 1),
        "label": [n % 2 == 0 for n in range(count)],
    }
    # The KL term is estimated from each batch. It is the same for all only while the policy is the reference.
    reference = tiny_models.model("llama", "CausalLM") if loss_type == "kto" else reference_model()
    model = tiny_models.model("llama", "CausalLM")
    return trl.KTOTrainer, model, data, {"ref_model": reference}, {"loss_type": loss_type}


def sft(count, **settings):
    data = {"prompt": texts(count, 0, 4), "completion": texts(count, 1)}
    return trl.SFTTrainer, tiny_models.model("llama", "CausalLM"), data, {}, settings


def multiple_choice(count):
    first, second = tiny_models.rows(count), tiny_models.rows(count, seed=1)
    data = {
        "input_ids": [list(pair) for pair in zip(first, second, strict=True)],
        "label": [r[0] % 2 for r in first],
    }
    collator = transformers.DataCollatorForMultipleChoice(tiny_models.tokenizer())
    return (
        transformers.Trainer,
        tiny_models.model("bert", "MultipleChoice"),
        data,
        {"data_collator": collator},
        {},
    )


class OwnCollator(transformers.DataCollatorForSeq2Seq):
    pass


def own_collator(count, kind=transformers.Trainer, task=("llama", "CausalLM")):
    model, data = runs.task(*task, count)
    # Old versions of transformers count a row's first label, although nothing predicts it.
    data.setdefault("labels", [[-100, *row[1:]] for row in data["input_ids"]])
    return kind, model, data, {"data_collator": OwnCollator(tiny_models.tokenizer())}, {}


def gkd(count):
    _, model, data, _, _ = own_collator(count)
    collator = transformers.DataCollatorForSeq2Seq(tiny_models.tokenizer())
    named = {"teacher_model": reference_model(), "data_collator": collator}
    return GKDTrainer, model, data, named, {"lmbda": 0.0}


CASES = {
    "dpo": dpo,
    "reward": reward,
    "kto": kto,
    "kto without KL": functools.partial(kto, loss_type="apo_zero_unpaired"),
    "sft": sft,
    "gkd": gkd,
    "multiple choice": multiple_choice,
    "own collator": own_collator,
    "seq2seq": functools.partial(own_collator, kind=transformers.Seq2SeqTrainer, task=("t5", "Seq2SeqLM")),
}
WITH_FILLERS = ("dpo", "own collator")
_CONFIGS = {
    trl.DPOTrainer: trl.DPOConfig,
    trl.RewardTrainer: trl.RewardConfig,
    trl.KTOTrainer: trl.KTOConfig,
    trl.SFTTrainer: trl.SFTConfig,
    GKDTrainer: GKDConfig,
    transformers.Seq2SeqTrainer: transformers.Seq2SeqTrainingArguments,
    transformers.Trainer: transformers.TrainingArguments,
}


def build(folder, case, options=None, **settings):
    """With the mixin, unless `options` is None."""
    gc.freeze()
    kind, model, data, named, own = case
    if kind.__module__.startswith("trl"):
        own = {"bf16": False, "pad_to_multiple_of": None} | own
    args = runs.arguments(
        folder, _CONFIGS[kind], **{"num_train_epochs": 1, "learning_rate": 0.5} | own | settings
    )
    if options is not None:
        kind = type(kind.__name__, (runs.Recording, snugbatch.hf.TrainerMixin, kind), {})
        named = named | {"loader_options": options}
    data = datasets.Dataset.from_dict(data) if isinstance(data, dict) else data
    tokenizer = tiny_models.tokenizer()
    return kind(
        model=model, args=args, train_dataset=data, eval_dataset=data, processing_class=tokenizer, **named
    )


def step(trainer):
    """How the weights move, the loss of that step, and the evaluation loss before it.

    Evaluating first also shows that DDP still wraps the model afterwards.
    """
    evaluated = trainer.evaluate()["eval_loss"]
    before = tiny_models.weights(trainer.model)
    loss = trainer.train().training_loss
    assert trainer.state.global_step == 1
    return tiny_models.weights(trainer.model) - before, loss, evaluated


@functools.cache
def all_at_once(name, count=COUNT):
    sizes = {"per_device_train_batch_size": count, "per_device_eval_batch_size": count}
    with tempfile.TemporaryDirectory() as folder:
        return step(build(folder, CASES[name](count), gradient_accumulation_steps=1, **sizes))


def assert_close(found, expected):
    assert expected[0].norm() > 0.01
    assert (found[0] - expected[0]).norm() < 1e-4 * expected[0].norm()
    assert found[1:] == pytest.approx(expected[1:], rel=1e-4)


def assert_same_step(folder, name, expected, count=COUNT, options=None):
    budgets = {"sft": 40, "gkd": 40, "own collator": 40, "kto without KL": 40, "kto": 150}
    budget = {"max_tokens": budgets.get(name, 72)}
    trainer = build(folder, CASES[name](count), options or budget, gradient_accumulation_steps=COUNT)
    assert_close(step(trainer), expected)
    sizes = torch.tensor(trainer.sizes)
    assert len(set(trainer.accelerator.gather(sizes).tolist())) > 1, "the batches must be unequal"
