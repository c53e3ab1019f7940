"""snugbatch.hf on frames. The oracle pads with transformers' feature extractors."""

import copy
import logging

import datasets
import numpy as np
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers
from torch.nn.utils.rnn import pad_sequence

import snugbatch

MEAN = {"ctc_loss_reduction": "mean"}
WAVES = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)


def task(family, count=11, **settings):
    draw = np.random.default_rng(0)
    labels = tiny_models.rows(count, longest=5)
    if family == "wav2vec2":
        waves = [draw.normal(size=draw.integers(120, 300)).astype("f") for _ in labels]
        return tiny_models.model(family, "CTC", **settings), {"input_values": waves, "labels": labels}
    shapes = [(6, 10) if family == "whisper" else (draw.integers(8, 30), 6) for _ in labels]
    features = [draw.normal(size=shape).astype("f") for shape in shapes]
    return tiny_models.model(family, "SpeechSeq2Seq", **settings), {
        "input_features": features,
        "labels": labels,
    }


class Collator:
    """As in transformers' examples for speech."""

    def __init__(self, extractor=WAVES):
        self.extractor = extractor

    def __call__(self, rows):
        name = "input_values" if "input_values" in rows[0] else "input_features"
        extractor = copy.copy(self.extractor)
        extractor.model_input_names, extractor.feature_size = [name], np.size(rows[0][name][0])
        batch = extractor.pad([{name: row[name]} for row in rows], return_tensors="pt")
        labels = [torch.tensor(row["labels"]) for row in rows]
        return dict(batch, labels=pad_sequence(labels, batch_first=True, padding_value=-100))


def collated(data, numbers, extractor=WAVES):
    return Collator(extractor)([{name: data[name][number] for name in data} for number in numbers])


def descend(model, data, steps, extractor=WAVES):
    """Plain SGD over each step's batches of example numbers. Returns each step's loss."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=runs.RATE), []
    reduction = getattr(model.config, "ctc_loss_reduction", None)
    for step in steps:
        batches = [collated(data, numbers, extractor) for numbers in step]
        terms = [len(each["labels"]) if reduction else int((each["labels"] >= 0).sum()) for each in batches]
        weights = [1 if reduction == "sum" else each / sum(terms) for each in terms]
        loss = sum(model(**batch).loss * weight for batch, weight in zip(batches, weights, strict=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


class Trainer(runs.Trainer):
    """`batches` has the numbers of the examples in each batch of each step."""

    batches = ()

    def get_batch_samples(self, *args):
        batches, count = super().get_batch_samples(*args)
        self.batches = [*self.batches, [each.example_ids[: each.num_examples].tolist() for each in batches]]
        return batches, count


def assert_one_step_like_the_oracle(trainer, data, extractor=WAVES):
    reference = copy.deepcopy(trainer.model)
    trainer.args.max_steps = 1
    trainer.train()
    assert len(trainer.batches[0]) == 2
    assert trainer.losses() == pytest.approx(descend(reference, data, trainer.batches, extractor), rel=1e-4)
    runs.assert_same_weights(trainer.model, reference)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("own_collator", [False, True])
def test_ctc_steps_as_transformers_trainer_does_on_one_padded_batch(tmp_path, reduction, own_collator):
    model, data = task("wav2vec2", ctc_loss_reduction=reduction)
    settings = {"num_train_epochs": 1, "learning_rate": 0.01}
    whole = runs.arguments(
        tmp_path, per_device_train_batch_size=11, gradient_accumulation_steps=1, **settings
    )
    rows = datasets.Dataset.from_dict(data)
    theirs = transformers.Trainer(copy.deepcopy(model), whole, Collator(), rows)
    expected = theirs.train().training_loss

    options = None if own_collator else {"max_tokens": {"input_values": 900, "labels": 16}}
    settings |= {"gradient_accumulation_steps": 20}
    collator = Collator() if own_collator else None
    ours = runs.trainer(tmp_path, model, data, options, settings=settings, data_collator=collator)
    assert ours.train().training_loss == pytest.approx(expected, rel=1e-4)
    assert len(set(ours.sizes)) > 1
    runs.assert_same_weights(ours.model, theirs.model)
    alone = [model(**collated(data, [number])).loss.item() for number in range(11)]
    assert ours.evaluate()["eval_loss"] == pytest.approx(np.mean(alone), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "extractor", "given"),
    [
        ({"feat_extract_norm": "group"}, {}, False),
        ({"feat_extract_norm": "group"}, {"return_attention_mask": True}, True),
        ({}, {"padding_value": 1.0}, True),
    ],
    ids=str,
)
def test_the_mask_and_the_padding_are_the_feature_extractors(tmp_path, settings, extractor, given):
    model, data = task("wav2vec2", **settings | MEAN)
    extractor = transformers.Wav2Vec2FeatureExtractor(**extractor)
    trainer = runs.trainer(tmp_path, model, data, kind=Trainer, processing_class=extractor if given else None)
    assert_one_step_like_the_oracle(trainer, data, extractor)


SOURCES = {
    "dataset": lambda data: datasets.Dataset.from_dict(data | {"text": ["a"] * 11}),
    "records": lambda data: [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
    "corpus": snugbatch.Corpus,
    "columns": lambda data: data,
    "padded": lambda data: {name: each.tolist() for name, each in collated(data, range(11)).items()},
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("family", ["wav2vec2", "speech_to_text"])
def test_speech_models_train_and_predict_from_any_data(tmp_path, caplog, family, source):
    model, data = task(family, **MEAN if family == "wav2vec2" else {})
    given = SOURCES[source](data)
    args = runs.arguments(tmp_path, include_num_input_tokens_seen="non_padding")
    trainer = Trainer(model, args, train_dataset=given, eval_dataset=given)
    with caplog.at_level(logging.INFO, "snugbatch.hf"):
        assert_one_step_like_the_oracle(trainer, data)
    assert "the kernels replace" in caplog.text
    audio = data[model.main_input_name]
    assert trainer.state.num_input_tokens_seen == sum(len(audio[each]) for each in trainer.steps[0])
    labels = trainer.predict(given).label_ids
    assert [row[row >= 0].tolist() for row in labels] == data["labels"]
    assert np.isfinite(trainer.evaluate()["eval_loss"])


def test_fixed_shapes_half_precision_and_stored_decoder_ids(tmp_path):
    model, data = task("speech_to_text")
    data["input_features"] = [each.astype("e").astype("f") for each in data["input_features"]]
    stored = data | {
        "input_features": [each.astype("e") for each in data["input_features"]],
        "decoder_input_ids": [[0, *row[:-1]] for row in data["labels"]],
    }
    options = {"batch_size": 8, "fixed_shapes": True}
    trainer = runs.trainer(tmp_path, model, snugbatch.Corpus(stored), options, kind=Trainer)
    for batch in trainer.get_train_dataloader():
        assert (
            batch["attention_mask"].sum(1).tolist()
            == batch.lengths_of("input_features").tolist()[: batch.num_examples]
        )
        assert batch["input_features"].dtype == torch.float32
    trainer = runs.trainer(tmp_path, model, snugbatch.Corpus(stored), {"batch_size": 8}, kind=Trainer)
    assert_one_step_like_the_oracle(trainer, data)


def test_one_recording_is_predicted_as_among_others(tmp_path):
    model, data = task("speech_to_text")
    rows = [{name: column[i] for name, column in data.items()} for i in range(2)]
    options = {"max_tokens": {"input_features": 1000, "labels": 100}}
    trainer = runs.trainer(tmp_path, model, data, options, kind=Trainer)
    alone, both = (trainer.predict(each).predictions[0][0] for each in (rows[:1], rows))
    np.testing.assert_allclose(alone, both[: len(alone)], atol=1e-4)


def test_waveforms_may_be_a_matrix(tmp_path):
    model, data = task("wav2vec2", **MEAN)
    data["input_values"] = np.stack([each[:120] for each in data["input_values"]])
    found = Trainer(model, runs.arguments(tmp_path)).evaluate(data)["eval_loss"]
    assert found == pytest.approx(model(**collated(data, range(11))).loss.item(), rel=1e-4)


def test_a_speech_decoder_generates_in_input_order(tmp_path):
    model, data = task("speech_to_text", count=5)
    kind = runs.snippet("transformers' Trainer", 1)["Seq2SeqTrainer"]
    args = runs.arguments(tmp_path, transformers.Seq2SeqTrainingArguments, predict_with_generate=True)
    trainer = runs.trainer(tmp_path, model, data, {"batch_size": 1}, kind=kind, args=args)
    output = trainer.predict(trainer.eval_dataset, max_new_tokens=3, min_new_tokens=3)
    for features, found in zip(data["input_features"], output.predictions, strict=True):
        expected = model.generate(torch.tensor(features)[None], max_new_tokens=3, min_new_tokens=3)
        assert found[:4].tolist() == expected[0].tolist()


def test_data_without_labels_is_predicted_under_the_same_limits(tmp_path):
    model, data = task("wav2vec2")
    options = {"max_tokens": {"input_values": 900, "labels": 16}, "pad_to_multiple_of": {"labels": 8}}
    options |= {"max_length": {"labels": 8}, "overlong": "drop"}
    trainer = runs.trainer(tmp_path, model, data, options)
    output = trainer.predict({"input_values": data["input_values"]})
    for wave, logits in zip(data["input_values"], output.predictions, strict=True):
        expected = model(torch.tensor(wave)[None]).logits[0].detach()
        np.testing.assert_allclose(logits[: len(expected)], expected, atol=1e-4)


def test_a_ctc_model_that_generates_is_no_causal_model(tmp_path):
    encoder = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    encoder |= {"num_mel_bins": 8, "subsampling_conv_channels": 4}
    config = transformers.ParakeetCTCConfig(vocab_size=41, pad_token_id=40, encoder_config=encoder)
    model, labels = transformers.ParakeetForCTC(config).eval(), tiny_models.rows(5, longest=4)
    data = {"input_features": [torch.randn(60 + 9 * each, 8).numpy() for each in range(5)], "labels": labels}
    expected = np.mean([model(**collated(data, [number])).loss.item() for number in range(5)])
    assert runs.trainer(tmp_path, model, data).evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-4)


def test_audio_is_classified(tmp_path):
    _, data = task("wav2vec2")
    model = tiny_models.model("wav2vec2", "AudioClassification")
    data = {"input_values": [each.tolist() for each in data["input_values"]], "label": [0, 1] * 5 + [0]}
    trainer = runs.trainer(tmp_path, model, data, {"max_tokens": 900}, processing_class=WAVES)
    expected = tiny_models.mean_loss(model, data, range(11)).item()
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("source", ["dataset", "records", "corpus", "columns"])
def test_whisper_needs_a_collator_and_trains_with_one(tmp_path, source):
    model, data = task("whisper")
    named = {"args": runs.arguments(tmp_path), "train_dataset": SOURCES[source](data)}
    with pytest.raises(
        ValueError, match=r"input_features is no sequence with time first.* a data_collator that pads them"
    ):
        Trainer(model, **named).train()
    plain = transformers.Wav2Vec2FeatureExtractor()
    assert_one_step_like_the_oracle(Trainer(model, data_collator=Collator(plain), **named), data, plain)


def test_a_dataset_that_may_augment_is_read_for_each_batch(tmp_path, caplog):
    model, data = task("wav2vec2")
    rows = torch.utils.data.StackDataset(input_values=data["input_values"], label=[0] * 11)
    with caplog.at_level(logging.INFO, "snugbatch.hf"):
        runs.trainer(tmp_path, model, rows, processing_class=WAVES).get_train_dataloader()
    assert "runs on the host (the dataset may augment its audio)" in caplog.text


def test_vectors_that_are_only_named_as_audio_get_no_mask(tmp_path):
    class Tabular(torch.nn.Linear):
        def forward(self, input_features, labels):
            return {"loss": torch.nn.functional.cross_entropy(super().forward(input_features), labels)}

    data = {"input_features": [[1.0, 2.0], [3.0, 4.0]], "label": [0, 1]}
    assert np.isfinite(runs.trainer(tmp_path, Tabular(2, 2), data, kind=OwnLoss).train().training_loss)


class OwnLoss(runs.Trainer):
    def compute_loss(self, *args, **named):
        return super().compute_loss(*args, **named)


@pytest.mark.parametrize(
    ("family", "named", "message"),
    [
        ("wav2vec2", {"loss_mean": "labels"}, "a term for each example"),
        ("wav2vec2", {"kind": OwnLoss}, 'loss_mean="examples"'),
        ("wav2vec2", {"options": {"layout": "flat"}}, "padded layout"),
        ("wav2vec2", {"options": {"max_tokens": {"input_values": 900}}}, "labels"),
        ("wav2vec2", {"options": {"max_length": 200, "overlong": "truncate"}}, 'use overlong="drop"'),
        ("speech_to_text", {"options": {"objective": snugbatch.CausalLM()}}, "Seq2Seq"),
    ],
    ids=str,
)
def test_what_cannot_be_done_rightly_is_refused(tmp_path, family, named, message):
    with pytest.raises(ValueError, match=message):
        runs.trainer(tmp_path, *task(family), **named).train()


def test_a_mix_whose_first_epoch_has_only_short_audio_is_not_truncated_later(tmp_path):
    model, _ = task("wav2vec2")
    sources = {
        name: snugbatch.Corpus(
            {"input_values": [np.ones(each, "f") for each in lengths], "labels": [[5], [6, 7]]}
        )
        for name, lengths in (("short", (150, 160)), ("long", (250, 260)))
    }
    options = {"weights": {"short": 1, "long": 0}, "max_length": 200, "overlong": "truncate"}
    with pytest.raises(ValueError, match='use overlong="drop"'):
        runs.trainer(tmp_path, model, snugbatch.concat(sources), options).get_train_dataloader()


def test_audio_under_another_name_or_beside_tokens_is_refused(tmp_path):
    model, data = task("wav2vec2")
    misnamed = {"input_features": data["input_values"], "labels": data["labels"]}
    with pytest.raises(ValueError, match="does not take input_features"):
        runs.trainer(tmp_path, model, misnamed).train()
    beside = snugbatch.Corpus({"input_ids": data["labels"], "input_values": data["input_values"]})
    settings = {"remove_unused_columns": False}
    with pytest.raises(ValueError, match=r"takes no input_values_attention_mask.* give a data_collator"):
        runs.trainer(tmp_path, tiny_models.model("llama", "CausalLM"), beside, settings=settings).train()


def test_a_model_of_your_own_must_say_what_its_loss_is_a_mean_over(tmp_path):
    class Own(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, input_values, attention_mask, labels):
            return self.inner(input_values, attention_mask, labels=labels)

    model, data = task("wav2vec2", **MEAN)
    given = (tmp_path, Own(model), data, {"objective": snugbatch.Seq2Seq()})
    with pytest.raises(ValueError, match='loss_mean="examples" for CTC'):
        runs.trainer(*given).evaluate()
    expected = model(**collated(data, range(11))).loss.item()
    assert runs.trainer(*given, loss_mean="examples").evaluate()["eval_loss"] == pytest.approx(
        expected, rel=1e-4
    )
