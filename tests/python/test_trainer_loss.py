"""The Trainer's loss is the mean that the user meant, or the run is refused."""

import copy

import peft
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers

import snugbatch.hf

ONE_STEP = {"max_steps": 1, "gradient_accumulation_steps": 17}
BUDGET = {"max_tokens": 40}


class Padding(transformers.DataCollatorForSeq2Seq):
    pass


def assert_one_step(trainer, loss_of):
    """`loss_of` gives a model's loss over all the data."""
    reference = copy.deepcopy(trainer.model)
    loss = loss_of(reference)
    loss.backward()
    torch.optim.SGD(reference.parameters(), lr=runs.RATE).step()
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss.item(), 1e-5)
    assert trainer.train().training_loss == pytest.approx(loss.item(), 1e-5)
    torch.testing.assert_close(tiny_models.weights(trainer.model), tiny_models.weights(reference))


def log_likelihoods(model, ids, labels):
    logits = model(ids).logits[:, :-1]
    return -torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels[:, 1:], reduction="none").sum(1)


def alone(model, row):
    return log_likelihoods(model, torch.tensor([row]), torch.tensor([row]))[0]


class OwnLoss(runs.Trainer):
    def prediction_step(self, model, inputs, *args, **named):
        with torch.no_grad():
            return self.compute_loss(model, inputs), None, None


class OverPairs(OwnLoss):
    def compute_loss(self, model, inputs, **_):
        chosen, rejected = (
            log_likelihoods(model, inputs[f"{side}_input_ids"], inputs[f"{side}_labels"])
            for side in ("chosen", "rejected")
        )
        return -torch.nn.functional.logsigmoid(0.1 * (chosen - rejected)).mean()


@pytest.mark.parametrize("options", [BUDGET, {"fixed_shapes": True}], ids=str)
def test_a_mean_over_pairs(tmp_path, options):
    data = {"chosen_input_ids": tiny_models.rows(17), "rejected_input_ids": tiny_models.rows(17, seed=1)}

    def loss_of(model):
        margins = [alone(model, one) - alone(model, other) for one, other in zip(*data.values(), strict=True)]
        return -torch.nn.functional.logsigmoid(0.1 * torch.stack(margins)).mean()

    model = tiny_models.model("llama", "CausalLM")
    assert_one_step(runs.trainer(tmp_path, model, data, options, OverPairs, ONE_STEP), loss_of)
    with pytest.raises(ValueError, match="override compute_loss"):
        runs.trainer(tmp_path, model, data).train()


class OverExamples(OwnLoss):
    def compute_loss(self, model, inputs, **_):
        return -log_likelihoods(model, inputs["input_ids"], inputs["labels"]).mean() / 10


@pytest.mark.parametrize("on_host", [False, True])
def test_a_mean_over_examples_is_declared(tmp_path, on_host):
    model, data = runs.task("llama", "CausalLM")
    data["labels"] = data["input_ids"]
    named = {"data_collator": Padding(tiny_models.tokenizer())} if on_host else {}
    trainer = runs.trainer(
        tmp_path, model, data, BUDGET, OverExamples, ONE_STEP, loss_mean="examples", **named
    )
    assert_one_step(trainer, lambda model: -sum(alone(model, row) for row in data["input_ids"]) / 170)
    if on_host:
        with pytest.raises(ValueError, match=r"own compute_loss.*loss_mean="):
            runs.trainer(tmp_path, model, data, BUDGET, OverExamples, **named).train()


@pytest.mark.parametrize(
    ("options", "renamed"),
    [
        (BUDGET, True),
        (BUDGET | {"padding_side": "left", "objective": snugbatch.CausalLM(shift=True)}, False),
        ({"layout": "packed", "max_length": 16}, False),
    ],
    ids=str,
)
def test_label_smoothing_predicts_the_next_token(tmp_path, options, renamed):
    model, data = runs.task("llama", "CausalLM")
    if renamed:
        model.__class__ = type("Renamed", (type(model),), {})

    def loss_of(model):
        logits = torch.cat([model(torch.tensor([row])).logits[0, :-1] for row in data["input_ids"]])
        labels = torch.tensor([token for row in data["input_ids"] for token in row[1:]])
        return torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.2)

    settings = ONE_STEP | {"label_smoothing_factor": 0.2}
    assert_one_step(runs.trainer(tmp_path, model, data, options, settings=settings), loss_of)


@pytest.mark.parametrize("shift", [False, True])
def test_a_loss_function_predicts_nothing_from_left_padding(tmp_path, shift):
    def loss_func(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch

    model, data = runs.task("llama", "CausalLM")
    options = BUDGET | {"padding_side": "left", "objective": snugbatch.CausalLM(shift=shift)}
    trainer = runs.trainer(tmp_path, model, data, options, settings=ONE_STEP, compute_loss_func=loss_func)
    assert_one_step(trainer, lambda model: tiny_models.mean_loss(model, data, range(17)))


def test_a_decoder_under_another_name_does_not_count_first_labels(tmp_path):
    text, data = runs.task("llama", "CausalLM")
    data["labels"] = data["input_ids"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = transformers.CLIPVisionConfig(image_size=4, patch_size=2, **sizes)
    config = transformers.LlavaConfig(text_config=text.config, vision_config=vision)
    trainer = runs.trainer(
        tmp_path, transformers.LlavaForConditionalGeneration(config), data, BUDGET, settings=ONE_STEP
    )
    assert_one_step(trainer, lambda model: tiny_models.mean_loss(model, data, range(17)))


def adapted(method, **settings):
    model, data = runs.task("llama", "CausalLM")
    return peft.get_peft_model(model, method(task_type="CAUSAL_LM", **settings)), data


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("method", "unpredicted"), [(peft.PromptTuningConfig, 0), (peft.PrefixTuningConfig, 1)]
)
def test_learned_prompts(tmp_path, method, unpredicted, on_host):
    model, data = adapted(method, num_virtual_tokens=3)
    data["labels"] = data["input_ids"]

    def loss_of(model):
        terms = [len(row) - unpredicted for row in data["input_ids"]]
        return sum(model(**tiny_models.alone(data, n)).loss * terms[n] for n in range(17)) / sum(terms)

    named = {"data_collator": Padding(tiny_models.tokenizer())} if on_host else {}
    assert_one_step(runs.trainer(tmp_path, model, data, BUDGET, settings=ONE_STEP, **named), loss_of)


def test_adapters_that_cannot_be_right_are_refused(tmp_path):
    flat = BUDGET | {"layout": "flat"}
    cpt = {"cpt_token_ids": [5], "cpt_mask": [1], "cpt_tokens_type_mask": [1]}
    prompted = adapted(peft.PromptTuningConfig, num_virtual_tokens=3)
    for task, options, settings, cause in [
        (prompted, flat, {}, "learned prompt"),
        (adapted(peft.CPTConfig, **cpt), {}, {}, "CPT"),
        (prompted, {}, {"label_smoothing_factor": 0.1}, "virtual tokens"),
        (adapted(peft.LoraConfig, alora_invocation_tokens=[7]), flat, {}, "activated LoRA"),
    ]:
        with pytest.raises(ValueError, match=cause):
            runs.trainer(tmp_path, *task, options, settings=settings).train()


@pytest.mark.parametrize(
    "options", [{"batch_size": 8, "fixed_shapes": True}, {"layout": "flat", "max_tokens": 64}], ids=str
)
def test_a_router_loss_counts_only_real_tokens(tmp_path, options):
    model, data = runs.task("mixtral", "CausalLM", count=3, output_router_logits=True)
    batch = transformers.DataCollatorForLanguageModeling(tiny_models.tokenizer(), mlm=False)(
        data["input_ids"]
    )
    batch["attention_mask"] = batch["input_ids"] != tiny_models.PAD
    trainer = runs.trainer(tmp_path, model, data, options, settings=ONE_STEP)
    assert_one_step(trainer, lambda model: model(**batch).loss)


@pytest.mark.parametrize(
    "options", [{"layout": "packed", "max_length": 64}, {"layout": "flat", "pad_to_multiple_of": 8}], ids=str
)
def test_a_router_loss_with_tails_is_refused(tmp_path, options):
    task = runs.task("mixtral", "CausalLM", count=3, output_router_logits=True)
    with pytest.raises(ValueError, match="router's loss would count the padding"):
        runs.trainer(tmp_path, *task, options).train()


def test_data_without_any_label_is_refused(tmp_path):
    model, data = tiny_models.model("llama", "CausalLM"), {"input_ids": [[7] * 8] * 2}
    data["labels"] = [[-100] * 6 + [7, 7]] * 2
    with pytest.raises(ValueError, match="no example has a label after truncation"):
        runs.trainer(tmp_path, model, data, {"max_length": 4, "overlong": "truncate"}).train()

    def truncating(rows):
        return {name: torch.tensor([row[name][:4] for row in rows]) for name in data}

    with pytest.raises(ValueError, match="no example has a label"):
        runs.trainer(tmp_path, model, data, data_collator=truncating).train()


def test_multi_hot_labels_are_a_mean_over_examples(tmp_path):
    class MultiLabel(OwnLoss):
        def compute_loss(self, model, inputs, **_):
            wanted = inputs.pop("labels").float()
            return torch.nn.functional.binary_cross_entropy_with_logits(model(**inputs).logits, wanted)

    model, data = runs.task("bert", "SequenceClassification", num_labels=3)
    data["label"] = [[row[0] % 2, row[1] % 2, 1] for row in data["input_ids"]]

    def loss_of(model):
        logits = torch.cat([model(torch.tensor([row])).logits for row in data["input_ids"]])
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, torch.tensor(data["label"]).float()
        )

    assert_one_step(runs.trainer(tmp_path, model, data, BUDGET, MultiLabel, ONE_STEP), loss_of)
