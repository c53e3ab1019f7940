"""Collators that the kernels do not replace, so that the Trainer calls them on the host."""

import logging
import os
import random

import datasets
import numpy as np
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers

import snugbatch.hf


class Padding(transformers.DataCollatorForTokenClassification):
    pass


def tagger(folder, data=None, options=None, **named):
    model, columns = runs.task("bert", "TokenClassification")
    named.setdefault("data_collator", Padding(tiny_models.tokenizer()))
    return runs.trainer(folder, model, columns if data is None else data(columns), options, **named), columns


def as_rows(columns):
    return [
        {"input_ids": ids, "labels": tags, "text": "a"} for ids, tags in zip(*columns.values(), strict=True)
    ]


@pytest.mark.parametrize("form", [None, as_rows, snugbatch.Corpus])
def test_steps_and_predictions_match_examples_run_alone(tmp_path, form):
    trainer, data = tagger(tmp_path, form, {"max_tokens": 24})
    runs.assert_trains_like_the_oracle(trainer, data)
    runs.assert_predicts(trainer.model, data, trainer.predict(trainer.eval_dataset))


def test_a_transform_runs_at_every_epoch(tmp_path):
    model, data = runs.task("bert", "SequenceClassification")
    tokenizer, calls = tiny_models.tokenizer(), []

    def tokenize(rows):
        calls.extend(rows["text"])
        return {"input_ids": tokenizer(rows["text"])["input_ids"], "label": rows["label"]}

    texts = [" ".join(f"w{token}" for token in row) for row in data["input_ids"]]
    dataset = datasets.Dataset.from_dict({"text": texts, "label": data["label"]}).with_transform(tokenize)
    settings = {"remove_unused_columns": False}
    trainer = runs.trainer(
        tmp_path, model, dataset, {"max_tokens": 24}, settings=settings, processing_class=tokenizer
    )
    runs.assert_trains_like_the_oracle(trainer, data)
    assert calls.count(texts[-1]) == 3  # Once to measure it.


def test_images_train_as_in_transformers(tmp_path):
    pixels = torch.randn(7, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    rows = [{"pixel_values": image, "label": number % 2} for number, image in enumerate(pixels)]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=4, patch_size=2, **sizes)
    weights = []
    for kind, rows_at_once, batches in ((transformers.Trainer, 7, 1), (snugbatch.hf.Trainer, 4, 2)):
        torch.manual_seed(0)
        model = transformers.ViTForImageClassification(config)
        kind(
            model,
            runs.arguments(
                tmp_path, per_device_train_batch_size=rows_at_once, gradient_accumulation_steps=batches
            ),
            train_dataset=rows,
        ).train()
        weights.append(tiny_models.weights(model))
    torch.testing.assert_close(*weights)
    with pytest.raises(ValueError, match=r"max_tokens, but the collator .* its batches have no input_ids"):
        runs.trainer(tmp_path, model, rows, {"max_tokens": 9}).train()
    with pytest.raises(ValueError, match='weigh_by="examples"'):
        runs.trainer(tmp_path, model, rows, {"epoch_size": 9}).train()


class Noisy(Padding):
    def __call__(self, rows):
        batch = super().__call__(rows)
        batch["input_ids"][:, 0] = 5 + random.randrange(9) + np.random.randint(9) + torch.randint(9, ())
        return batch


def test_random_collators_resume_exactly_with_any_workers(tmp_path):
    def noisy(folder, **settings):
        model, data = runs.task("bert", "TokenClassification", hidden_dropout_prob=0.3)
        return runs.trainer(
            folder, model, data, settings=settings, data_collator=Noisy(tiny_models.tokenizer())
        )

    unbroken = noisy(tmp_path, save_strategy="steps", save_steps=1, dataloader_num_workers=1)
    unbroken.train()
    for step in (1, 3):
        resumed = noisy(tmp_path / "resumed")
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert resumed.steps == unbroken.steps[step:]
        assert torch.equal(tiny_models.weights(resumed.model), tiny_models.weights(unbroken.model))


def test_workers_collate_with_fresh_draws_in_each_epoch(tmp_path):
    def collator(rows):
        return {"process": os.getpid(), "draw": random.random()}

    settings = {"dataloader_num_workers": 1, "train_sampling_strategy": "sequential"}
    loader = tagger(tmp_path, settings=settings, data_collator=collator)[0].get_train_dataloader()
    batches = [*loader, *loader]
    assert os.getpid() not in {batch["process"] for batch in batches}
    assert len({batch["draw"] for batch in batches}) == len(batches) == 12


def test_ungrouped_examples_are_measured_to_put_the_largest_step_first(tmp_path):
    options = {"group_by_length": False, "largest_first": True, "batch_size": 1}
    trainer, data = tagger(tmp_path, options=options, settings={"gradient_accumulation_steps": 1})
    loader = trainer.get_train_dataloader()
    firsts = [epoch[0]["input_ids"].numel() for epoch in map(list, [loader] * 3)]
    assert firsts == [max(map(len, data["input_ids"]))] * 3


def test_a_length_column_saves_the_measuring(tmp_path):
    calls = []

    def collator(rows):
        calls.append(len(rows))
        return Padding(tiny_models.tokenizer())(rows)

    def with_lengths(columns):
        return columns | {"length": [len(row) for row in columns["input_ids"]]}

    trainer, data = tagger(tmp_path, with_lengths, {"max_tokens": 24}, data_collator=collator)
    assert trainer.get_train_dataloader().report().tokens == sum(map(len, data["input_ids"]))
    assert calls == [1]


def test_a_length_column_of_another_meaning_is_not_used(tmp_path):
    trainer, _ = tagger(tmp_path, lambda columns: columns | {"length": [0] * 17}, {"max_tokens": 24})
    assert max(batch["input_ids"].numel() for batch in trainer.get_train_dataloader()) <= 24


def test_a_length_column_does_not_stand_for_sources_and_targets(tmp_path):
    model, data = runs.task("t5", "Seq2SeqLM", 60)
    data["length"] = [len(a) + len(b) for a, b in zip(data["input_ids"], data["labels"], strict=True)]
    collator = type("Own", (transformers.DataCollatorForSeq2Seq,), {})(tiny_models.tokenizer())
    loader = runs.trainer(
        tmp_path, model, data, {"max_tokens": 60}, data_collator=collator
    ).get_train_dataloader()
    assert max(batch["input_ids"].numel() + batch["labels"].numel() for batch in loader) <= 60


@pytest.mark.parametrize("options", [{"max_tokens": 3}, {"max_length": 3}, {"buckets": [3]}], ids=str)
def test_an_overlong_example_gets_advice_that_works_with_a_collator(tmp_path, options):
    with pytest.raises(
        ValueError, match=r"example 0 has 8 tokens .*3, counting .*; raise it, let the collator truncate"
    ):
        tagger(tmp_path, options=options)[0].get_train_dataloader()


class MaskedTagger(torch.nn.Linear):
    def forward(self, input_ids, attention_mask, tags, label_mask=None):
        return {"loss": self.weight.sum()}


TAGGED = {"input_ids": [[5], [5, 6, 7]], "tags": [[1], [1, 2, 3]]}


def test_a_label_mask_is_not_taken_for_labels(tmp_path):
    trainer = runs.trainer(tmp_path, MaskedTagger(1, 1), TAGGED | {"label_mask": [[1], [1, 0, 1]]})
    assert trainer.label_names == ["label_mask"]
    assert sorted(trainer.get_train_dataloader().next()["label_mask"].tolist()) == [[1, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize(("other", "terms"), [("labels", 3), ("chunks", 2)])
def test_the_tags_of_several_heads_are_padded_as_labels(tmp_path, caplog, other, terms):
    class TwoHeads(torch.nn.Linear):
        def forward(self, input_ids, attention_mask, tags, labels=None, chunks=None):
            return {"loss": self.weight.sum()}

    names = ["tags"] if other == "labels" else ["tags", other]
    data = TAGGED | {other: [[4], [4, -100, 4]]}
    trainer = runs.trainer(tmp_path, TwoHeads(1, 1), data, settings={"label_names": names})
    batch = trainer.get_train_dataloader().next()
    assert sorted(batch["tags"].tolist()) == [[1, -100, -100], [1, 2, 3]]
    assert sorted(batch[other].tolist()) == [[4, -100, -100], [4, -100, 4]]
    assert batch.num_labels == terms
    assert ("a mean over any of tags, chunks" in caplog.text) == (other == "chunks")


def test_an_own_loss_gets_the_number_of_labels_under_another_name(tmp_path):
    counts = []

    class Own(runs.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            counts.append(num_items_in_batch)
            return model(**inputs)["loss"]

    runs.trainer(tmp_path, MaskedTagger(1, 1), TAGGED, kind=Own, settings={"label_names": ["tags"]}).train()
    assert counts == [4, 4]


@pytest.mark.parametrize("own_collator", [True, False])
def test_labels_under_another_name_are_the_terms_of_the_loss(tmp_path, own_collator):
    class Tagger(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, input_ids, attention_mask, tags):
            return self.inner(input_ids, attention_mask, labels=tags)

    def collator(rows):
        batch = Padding(tiny_models.tokenizer())(rows)
        batch["tags"] = batch.pop("labels")
        return batch

    model, data = runs.task("bert", "TokenClassification")
    settings = {"label_names": ["tags"], "remove_unused_columns": False}
    given = data if own_collator else {"input_ids": data["input_ids"], "tags": data["labels"]}
    named = {"data_collator": collator} if own_collator else {}
    trainer = runs.trainer(tmp_path, Tagger(model), given, {"max_tokens": 24}, settings=settings, **named)
    expected = tiny_models.mean_loss(model, data, range(17)).item()
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_models_token_sum_is_not_divided_by_the_examples(tmp_path):
    model, data = runs.task("llama", "CausalLM")
    trainer = runs.trainer(tmp_path, model, data, {"batch_size": 1}, loss_mean="examples")
    expected = np.mean([tiny_models.mean_loss(model, data, [each]).item() for each in range(17)])
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-4)


def test_predict_reads_a_list_that_has_grown(tmp_path):
    model, data = runs.task("bert", "SequenceClassification")
    rows = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    trainer = runs.trainer(tmp_path, model, rows)
    trainer.evaluate()
    rows.append(rows[0])
    assert len(trainer.predict(rows).predictions) == 18


def test_one_line_says_which_way_was_taken(tmp_path, caplog):
    caplog.set_level(logging.INFO, "snugbatch.hf")
    tokenizer = tiny_models.tokenizer()
    for collator, said in [
        (Padding(tokenizer), "Padding runs on the host (the kernels have no equivalent)"),
        (transformers.DataCollatorForTokenClassification(tokenizer), "the kernels replace the collator"),
        (
            transformers.DataCollatorForTokenClassification(tokenizer, label_pad_token_id=0),
            "label_pad_token_id=0",
        ),
    ]:
        caplog.clear()
        tagger(tmp_path, data_collator=collator)[0].get_train_dataloader()
        assert [said in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "options",
    [{"layout": "flat"}, {"overlong": "truncate", "max_length": 4}, {"fixed_shapes": True}],
    ids=str,
)
def test_options_that_need_the_kernels_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=f"Padding runs on the host .* {next(iter(options))}="):
        tagger(tmp_path, options=options)[0].train()


def test_a_mask_that_the_collator_would_not_get_is_refused(tmp_path):
    def with_mask(columns):
        return snugbatch.Corpus(columns | {"prompt": [1] * 17}, roles={"prompt": "prompt_length"})

    with pytest.raises(ValueError, match="would not get the corpus's 'prompt'"):
        tagger(tmp_path, with_mask)[0].train()
