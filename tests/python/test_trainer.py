"""snugbatch.hf in one process: training, resume and what it refuses."""

import datasets
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers
from trainer_runs import assert_trains_like_the_oracle

import snugbatch
import snugbatch.hf

PACKED = {"layout": "packed", "max_length": 16, "batch_size": 2}
FLAT = {"layout": "flat", "max_tokens": 24}
FIXED = {"fixed_shapes": True, "num_buckets": 2}


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("bert", "SequenceClassification", {"max_tokens": 24}),
        ("bert", "SequenceClassification", FIXED),
        ("bert", "Regression", FIXED),
        ("bert", "QuestionAnswering", FIXED),
        ("bert", "TokenClassification", FLAT),
        ("roberta", "TokenClassification", PACKED),
        ("roberta", "TokenClassification", FLAT | {"fixed_shapes": True}),
        ("gpt2", "CausalLM", {}),
        ("gpt2", "CausalLM", {"padding_side": "left"}),
        ("gpt2", "CausalLM", PACKED | {"fixed_shapes": True}),
        ("llama", "CausalLM", FLAT),
        ("llama", "SequenceClassification", FIXED),
        ("llama", "TokenClassification", PACKED),
        ("t5", "Seq2SeqLM", {"max_tokens": 40}),
        ("t5", "Seq2SeqLM", {"fixed_shapes": True}),
    ],
    ids=str,
)
def test_steps_match_examples_run_alone(tmp_path, family, head, options):
    model, data = runs.task(family, head)
    assert_trains_like_the_oracle(runs.trainer(tmp_path, model, data, options), data)


def test_filler_rows_do_not_poison_mean_pooling(tmp_path):
    model, data = runs.task("modernbert", "SequenceClassification", classifier_pooling="mean")
    assert_trains_like_the_oracle(runs.trainer(tmp_path, model, data, FIXED), data)


def summed_loss(outputs, labels, num_items_in_batch):
    total = torch.nn.functional.cross_entropy(outputs.logits.flatten(0, 1), labels.flatten(), reduction="sum")
    return total / num_items_in_batch


def test_a_loss_function_is_scaled(tmp_path):
    model, data = runs.task("t5", "Seq2SeqLM")
    assert_trains_like_the_oracle(runs.trainer(tmp_path, model, data, compute_loss_func=summed_loss), data)


def test_the_loss_of_a_subclass_is_scaled(tmp_path):
    class Own(runs.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs).loss

    model, data = runs.task("bert", "TokenClassification")
    trainer = runs.trainer(tmp_path, model, data, kind=Own)
    assert_trains_like_the_oracle(trainer, data)
    assert (
        trainer.args.average_tokens_across_devices == runs.arguments(tmp_path).average_tokens_across_devices
    )


def test_one_whole_batch_trains_as_in_transformers(tmp_path):
    settings = {
        "per_device_train_batch_size": 17,
        "gradient_accumulation_steps": 1,
        "label_smoothing_factor": 0.1,
    }
    results = []
    for kind in (transformers.Trainer, snugbatch.hf.Trainer):
        model, data = runs.task("bert", "SequenceClassification")
        extras = {"text": ["a"] * 17, "nested": [[[1], []]] * 17, "idx": range(17)}
        dataset = datasets.Dataset.from_dict(data | extras)
        arguments = runs.arguments(tmp_path, **settings)
        kind(model, arguments, train_dataset=dataset, processing_class=tiny_models.tokenizer()).train()
        results.append(tiny_models.weights(model))
    torch.testing.assert_close(*results)


def batches_of(loader):
    return [{name: torch.as_tensor(item).tolist() for name, item in batch.items()} for batch in loader]


def test_options_come_from_the_arguments_and_the_tokenizer(tmp_path):
    model, data = runs.task("bert", "SequenceClassification")
    corpus = snugbatch.Corpus(data | {"idx": range(17)})
    settings = {"seed": 5, "data_seed": 6, "dataloader_drop_last": True}
    tokenizer = tiny_models.tokenizer(padding_side="left")
    collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=4)
    trainer = runs.trainer(tmp_path, model, corpus, settings=settings, data_collator=collator)
    options = {"batch_size": 3, "accumulation": 2, "seed": 6, "drop_last": True, "pad_to_multiple_of": 4}
    expected = snugbatch.Loader(
        snugbatch.Corpus(data), pad_id=tiny_models.PAD, padding_side="left", **options
    )
    assert batches_of(trainer.get_train_dataloader()) == batches_of(expected)
    assert trainer.get_eval_dataloader().report().examples == 17


def test_a_token_budget_replaces_the_batch_size(tmp_path):
    trainer = runs.trainer(tmp_path, *runs.task("gpt2", "CausalLM"), {"max_tokens": 1000})
    assert len(trainer.get_train_dataloader()) == len(trainer.get_eval_dataloader()) == 1


def test_a_dataset_is_converted_once(tmp_path, monkeypatch):
    made, corpus_of = [], snugbatch.hf._choice.corpus_of
    monkeypatch.setattr(snugbatch.hf._choice, "corpus_of", lambda *args: made.append(1) or corpus_of(*args))
    trainer = runs.trainer(tmp_path, *runs.task("gpt2", "CausalLM"), settings={"eval_strategy": "epoch"})
    trainer.train()
    trainer.evaluate()
    assert len(made) == 1


def test_the_columns_of_an_objective_are_kept(tmp_path):
    model, data = runs.task("gpt2", "CausalLM")
    options = {"objective": snugbatch.CausalLM(prompt_length="prompt")}
    trainer = runs.trainer(
        tmp_path, model, data | {"prompt": [len(r) - 1 for r in data["input_ids"]]}, options
    )
    labels = [[-100] * (len(row) - 1) + row[-1:] for row in data["input_ids"]]
    assert_trains_like_the_oracle(trainer, data | {"labels": labels})


def test_standard_collators_become_options(tmp_path):
    tokenizer = tiny_models.tokenizer()
    masked = snugbatch.MaskedLM(tiny_models.MASK, tiny_models.VOCABULARY, range(5), 0.4)
    flat = {"layout": "flat", "seq_idx": True, "objective": snugbatch.CausalLM()}
    cases = [
        ("bert", "MaskedLM", transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.4)),
        ("gpt2", "CausalLM", transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)),
        ("gpt2", "CausalLM", transformers.DataCollatorWithFlattening(return_seq_idx=True)),
        (
            "bert",
            "TokenClassification",
            transformers.DataCollatorForTokenClassification(tokenizer, "max_length", 20),
        ),
    ]
    equivalents = [
        {"objective": masked},
        {"objective": snugbatch.CausalLM()},
        flat,
        {"buckets": [20], "pad_to_bucket": True},
    ]
    for (family, head, collator), options in zip(cases, equivalents, strict=True):
        model, data = runs.task(family, head)
        trainer = runs.trainer(tmp_path, model, data, data_collator=collator)
        common = {"batch_size": 3, "accumulation": 2, "seed": 42, "pad_id": tiny_models.PAD}
        expected = snugbatch.Loader(snugbatch.Corpus(data), **common, **options)
        assert batches_of(trainer.get_train_dataloader()) == batches_of(expected)


@pytest.mark.parametrize(
    ("family", "head", "options", "cause"),
    [
        ("bert", "SequenceClassification", PACKED, "one prediction for the row"),
        ("t5", "Seq2SeqLM", FLAT, "cross-attention|Seq2Seq"),
        ("modernbert", "TokenClassification", FLAT, "sliding window"),
        ("roberta", "TokenClassification", FLAT | {"position_offset": 0}, "position_offset=0"),
        ("gpt2", "CausalLM", {"world_size": 1}, "training arguments decide"),
    ],
    ids=str,
)
def test_what_cannot_be_right_is_refused(tmp_path, family, head, options, cause):
    with pytest.raises(ValueError, match=cause):
        runs.trainer(tmp_path, *runs.task(family, head), options).train()


def test_a_model_that_leaks_is_refused(tmp_path):
    model, data = runs.task("llama", "CausalLM")
    model.model.norm.register_forward_hook(
        lambda module, inputs, states: states.cumsum(1)
    )  # Like a recurrence.
    with pytest.raises(ValueError, match="see each other in LlamaForCausalLM"):
        runs.trainer(tmp_path, model, data, FLAT).train()


def test_a_folders_name_is_told_to_be_loaded(tmp_path):
    trainer = runs.trainer(tmp_path, *runs.task("llama", "CausalLM"))
    with pytest.raises(TypeError, match=r"snugbatch\.load\('chats'\)"):
        trainer.evaluate("chats")


def test_the_mixin_must_come_first():
    with pytest.raises(TypeError, match="first among the bases"):
        type("Late", (transformers.Seq2SeqTrainer, snugbatch.hf.TrainerMixin), {})


@pytest.mark.parametrize(
    ("family", "head", "remedy"), [("t5", "Seq2SeqLM", "SpanCorruption"), ("bert", "MaskedLM", "MaskedLM")]
)
def test_tokens_with_no_labels_and_no_objective_are_refused(tmp_path, family, head, remedy):
    corpus = snugbatch.Corpus(tiny_models.rows(5))
    with pytest.raises(ValueError, match=f"the batch has no labels; .* the objective {remedy}"):
        runs.trainer(tmp_path, tiny_models.model(family, head), corpus).train()


def test_a_subclass_may_make_the_labels(tmp_path):
    class Copying(runs.Trainer):
        def training_step(self, model, inputs, *args):
            labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
            return super().training_step(model, inputs | {"labels": labels}, *args)

    trainer = runs.trainer(tmp_path, *runs.task("bert", "MaskedLM"), kind=Copying)
    assert trainer.train().training_loss > 0
