"""snugbatch.hf with overlapping parts, crops, whole words, spans, aligned vectors and dicts of limits."""

import copy

import numpy as np
import pytest
import tiny_models
import tokenizers
import torch
import trainer_runs as runs
import transformers

import snugbatch

WHOLE_WORDS = snugbatch.MaskedLM(
    tiny_models.MASK, tiny_models.VOCABULARY, probability=0.4, word_starts="words"
)
SPANS = snugbatch.SpanCorruption(59, tiny_models.EOS, density=0.3, mean_span=2, num_sentinels=20)


def strided_loss(model, ids, width, step):
    """The plain loop: each window scores the tokens that the one before it did not reach."""
    total, count, done = 0.0, 0, 1
    for start in range(0, len(ids), step):
        window = torch.tensor(ids[start : start + width])
        losses = torch.nn.functional.cross_entropy(
            model(window[None]).logits[0, :-1], window[1:], reduction="none"
        )
        new = losses[max(done - start - 1, 0) :]
        total, count, done = total + new.sum().item(), count + len(new), start + len(window)
        if done == len(ids):
            break
    return total / count


@pytest.mark.parametrize("overlap", [0, 1, 8, 15])
@pytest.mark.parametrize("side", ["right", "left"])
def test_eval_loss_is_that_of_a_loop_with_a_stride(tmp_path, overlap, side):
    model = tiny_models.model("gpt2", "CausalLM").eval()
    ids = [token for row in tiny_models.rows(12) for token in row]
    options = {"max_length": 16, "overlong": "split", "split_overlap": overlap, "padding_side": side}
    found = runs.trainer(tmp_path, model, {"input_ids": [ids]}, options).evaluate()["eval_loss"]
    assert found == pytest.approx(strided_loss(model, ids, 16, 16 - overlap), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, {"eval_do_concat_batches": False}], ids=str)
def test_answers_follow_their_tokens_into_parts_that_come_in_order(tmp_path, settings):
    rows = tiny_models.rows(9, longest=30)
    questions = [1 + number % 2 for number in range(9)]
    answers = [len(row) - 1 - len(row) // 3 for row in rows]
    data = {"input_ids": rows, "question": questions, "start_positions": answers, "end_positions": answers}
    options = {"max_length": 8, "overlong": "split", "max_tokens": 20}
    options |= {"split_prefix": "question", "split_overlap": 2, "split_suffix": 1}
    settings = settings | {"include_for_metrics": ["inputs"]}
    seen = []
    model = tiny_models.model("bert", "QuestionAnswering")
    trainer = runs.trainer(
        tmp_path,
        model,
        data,
        options,
        settings=settings,
        compute_metrics=lambda found: seen.append(found) or {},
    )
    trainer.train()
    output = trainer.predict(trainer.eval_dataset)
    origins = [
        (number, start)
        for number, (row, question) in enumerate(zip(rows, questions, strict=True))
        for start in range(0, max(len(row) - question - 3, 1), 5 - question)
    ]
    for each in (output, seen[0]):
        assert list(zip(each.example_ids, each.starts, strict=True)) == origins
    concat = trainer.args.eval_do_concat_batches
    positions = output.label_ids[0] if concat else [each[0][0] for each in output.label_ids]
    for (number, start), ids, position in zip(origins, seen[0].inputs, positions, strict=True):
        row, question, answer = rows[number], questions[number], answers[number]
        part = row[:question] + row[question:-1][start : start + 7 - question] + row[-1:]
        assert np.ravel(ids)[: len(part)].tolist() == part
        if question <= answer < len(row) - 1:
            assert position == (answer - start if question <= answer - start < len(part) - 1 else 0)


def test_predict_makes_parts_only_if_asked_to(tmp_path):
    model, data = runs.task("gpt2", "CausalLM")
    trainer = runs.trainer(tmp_path, model, data, {"layout": "concatenated", "max_length": 8})
    with pytest.raises(ValueError, match=r'cannot split .* overlong="split"'):
        trainer.predict(trainer.eval_dataset)


def with_words():
    rows = tiny_models.rows(17, longest=20)
    return {"input_ids": rows, "words": [[i % 3 == 0 for i in range(len(row))] for row in rows]}


CASES = {
    "crops": ("gpt2", "CausalLM", {"max_length": 6, "overlong": "truncate", "truncation_side": "random"}),
    "overlap": ("gpt2", "CausalLM", {"max_length": 6, "overlong": "split", "split_overlap": 2}),
    "words": ("bert", "MaskedLM", {"objective": WHOLE_WORDS}),
    "spans": ("t5", "Seq2SeqLM", {"objective": SPANS}),
    "fixed spans": (
        "t5",
        "Seq2SeqLM",
        {"objective": SPANS, "max_length": 9, "overlong": "split", "fixed_shapes": True},
    ),
}


def loss_by_hand(model, batches):
    """Every label that is in the batches weighs the same, whatever the loader has counted."""
    first = int(model.can_generate() and not model.config.is_encoder_decoder)
    terms = [int((batch["labels"][:, first:] != -100).sum()) for batch in batches]
    losses = (model(**batch).loss * count for batch, count in zip(batches, terms, strict=True) if count)
    return sum(losses) / sum(terms)


@pytest.mark.parametrize("case", CASES)
def test_every_drawn_label_weighs_the_same_and_evaluation_draws_the_same(tmp_path, case):
    family, head, options = CASES[case]
    model = tiny_models.model(family, head, vocab_size=60)
    reference = copy.deepcopy(model)
    trainer = runs.trainer(
        tmp_path, model, with_words(), options, settings={"gradient_accumulation_steps": 99}
    )
    before = [batch["labels"].tolist() for batch in trainer.get_eval_dataloader()]
    trainer.train()

    loader, optimizer = trainer.get_train_dataloader(), torch.optim.SGD(reference.parameters(), runs.RATE)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        loss_by_hand(reference, batches).backward()
        optimizer.step()
        optimizer.zero_grad()
    runs.assert_same_weights(model, reference)
    drawn = [
        sorted(int(label) for batch in each for label in batch["labels"].flatten() if label >= 0)
        for each in epochs
    ]
    assert (drawn[0] != drawn[1]) == (case != "overlap")

    loader = trainer.get_eval_dataloader()
    assert [[batch["labels"].tolist() for batch in loader] for _ in range(2)] == [before, before]
    expected = loss_by_hand(model, list(loader)).item()
    assert [trainer.evaluate()["eval_loss"] for _ in range(2)] == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.parametrize(("template", "keep"), [("<s> $A </s>", 1), ("<s> $A", 0)])
def test_a_crop_keeps_the_special_tokens_that_both_ends_have(tmp_path, template, keep):
    tokenizer = tiny_models.tokenizer()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 0), ("</s>", tiny_models.EOS)]
    )
    data = {"input_ids": [list(range(5, 35))] * 9}
    model = tiny_models.model("gpt2", "CausalLM")
    trainer = runs.trainer(tmp_path, model, data, CASES["crops"][2], processing_class=tokenizer)
    output = trainer.predict(trainer.eval_dataset)
    for start, labels in zip(output.starts, output.label_ids.tolist(), strict=True):
        assert labels == [5] * keep + list(range(5 + start + keep, 11 + start - keep)) + [34] * keep


def test_spans_with_label_smoothing_stored_masks_and_a_position_table(tmp_path):
    def trainer(length, family="bart", head="Seq2SeqLM"):
        data = {"input_ids": [[5] * length, [6] * 9], "attention_mask": [[1] * length, [1] * 9]}
        settings = {"label_smoothing_factor": 0.1}
        return runs.trainer(
            tmp_path,
            tiny_models.model(family, head, vocab_size=60),
            data,
            {"objective": SPANS},
            settings=settings,
        )

    assert np.isfinite(trainer(70).train().training_loss)  # The model sees only 60 of its tokens.
    assert np.isfinite(trainer(70, "t5").train().training_loss)
    with pytest.raises(ValueError, match="positions for 64 tokens, but an example has 69 in input_ids"):
        trainer(80).train()
    with pytest.raises(ValueError, match="SpanCorruption is for an encoder-decoder"):
        trainer(20, "gpt2", "CausalLM").train()


class Distiller(runs.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        teacher, ids = inputs.pop("teacher"), inputs["input_ids"]
        assert torch.equal(teacher, torch.stack([ids, -ids], 2).float())
        self.cells = getattr(self, "cells", 0) + int(ids.count_nonzero())
        return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)


@pytest.mark.parametrize("layout", ["padded", "flat", "packed"])
def test_a_teachers_vectors_reach_compute_loss_with_their_tokens(tmp_path, layout):
    model, data = runs.task("llama", "CausalLM")
    data["teacher"] = [[[float(token), -float(token)] for token in row] for row in data["input_ids"]]
    options = {"layout": layout, "pad_id": 0, "max_length": 9, "overlong": "split", "split_overlap": 2}
    settings = {"remove_unused_columns": False, "num_train_epochs": 1}
    trainer = runs.trainer(tmp_path, model, data, options, kind=Distiller, settings=settings)
    trainer.train()
    assert trainer.cells == trainer.get_train_dataloader().report().tokens


@pytest.mark.parametrize("own_collator", [False, True])
def test_dicts_of_limits_are_kept_and_lowered_for_lack_of_memory(tmp_path, own_collator):
    class Own(transformers.DataCollatorForSeq2Seq):
        pass

    model, data = runs.task("bart", "Seq2SeqLM")
    options = {"max_tokens": {"input_ids": 64, "labels": 28}}
    options |= {} if own_collator else {"pad_to_multiple_of": {"input_ids": 4}}
    settings = {"auto_find_batch_size": True, "per_device_train_batch_size": 8}
    collator = Own(tiny_models.tokenizer()) if own_collator else None
    trainer = runs.trainer(tmp_path, model, data, options, settings=settings, data_collator=collator)
    trainer._train_batch_size = 4
    for batch in trainer.get_train_dataloader():
        assert batch["input_ids"].numel() <= 32
        assert batch["labels"].numel() <= 14
        assert own_collator or batch["input_ids"].shape[1] % 4 == 0


def test_sentinels_beyond_the_vocabulary_are_refused(tmp_path):
    model, data = tiny_models.model("t5", "Seq2SeqLM"), {"input_ids": tiny_models.rows(4)}
    trainer = runs.trainer(tmp_path, model, data, {"objective": snugbatch.SpanCorruption(199, 2)})
    with pytest.raises(ValueError, match=r"first_sentinel_id is 199, but .* has ids below 40"):
        trainer.train()
