"""snugbatch.hf in one process: data that needs care, and what it says of examples that are lost."""

import pytest
import tiny_models
import trainer_runs as runs
import transformers

import snugbatch


def assert_refused(trainer, cause):
    for use in (trainer.train, trainer.evaluate, lambda: trainer.predict(trainer.eval_dataset)):
        with pytest.raises(ValueError, match=cause):
            use()


@pytest.mark.parametrize("packed", [[0, 1, 0, 1], [0, 0, 1, 2], [5, 6, 7, 0]], ids=str)
def test_rows_that_are_packed_already_are_refused(tmp_path, packed):
    model, data = tiny_models.model("llama", "CausalLM"), {"input_ids": [[5, 6], [7, 8, 9, 10]]}
    assert_refused(runs.trainer(tmp_path, model, data | {"position_ids": [[0, 1], packed]}), "within row 1")
    plain = runs.trainer(tmp_path, model, data | {"position_ids": [[0, 1], [0, 1, 2, 3]]})
    expected = tiny_models.mean_loss(model, data, range(2)).item()
    assert plain.evaluate()["eval_loss"] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("case", ["dataset", "corpus", "collator", "own objective"])
def test_prompts_are_not_learned_by_default(tmp_path, case):
    model, data = tiny_models.model("gpt2", "CausalLM"), {"input_ids": [[5, 6, 7]], "prompt_length": [2]}
    collator = transformers.DataCollatorForLanguageModeling(tiny_models.tokenizer(), mlm=False)
    trainer = runs.trainer(
        tmp_path,
        model,
        snugbatch.Corpus(data) if case == "corpus" else data,
        {"objective": snugbatch.CausalLM()} if case == "own objective" else {},
        data_collator=collator if case == "collator" else None,
    )
    for (batch,) in (trainer.get_train_dataloader(), trainer.get_eval_dataloader()):
        assert batch["labels"].tolist() == [[-100, -100, 7]]


def test_data_parallel_is_refused(tmp_path):
    trainer = runs.trainer(tmp_path, *runs.task("gpt2", "CausalLM"))
    trainer.args._n_gpu = 2
    assert_refused(trainer, "torchrun.*CUDA_VISIBLE_DEVICES")


def test_a_dict_of_columns_is_one_dataset(tmp_path):
    model, data = runs.task("bert", "SequenceClassification", count=5)
    expected = pytest.approx(tiny_models.mean_loss(model, data, range(5)).item(), 1e-4)
    one, several = (
        runs.Trainer(model, runs.arguments(tmp_path), eval_dataset=each) for each in (data, {"dev": data})
    )
    assert one.evaluate()["eval_loss"] == expected
    assert one.evaluate({"dev": data})["eval_dev_loss"] == expected
    assert several.evaluate()["eval_dev_loss"] == expected
    assert several.evaluate(eval_dataset=data)["eval_loss"] == expected


@pytest.mark.parametrize(
    ("options", "prompt", "said", "count"),
    [
        ({}, 0, "", 0),
        ({"max_length": 3, "overlong": "drop"}, 0, "dropped 1 example, 5 tokens", 2),
        ({"max_length": 3, "overlong": "truncate"}, 0, "truncated 2 tokens", 2),
        ({"batch_size": 2, "drop_last": True}, 0, "dropped 1 example", 1),
        ({}, 5, "1 example has no label", 2),
    ],
    ids=str,
)
def test_what_is_lost_is_logged(tmp_path, caplog, options, prompt, said, count):
    data = {"input_ids": [[5, 6]] * 4 + [[7] * 5], "prompt_length": [0] * 4 + [prompt]}
    trainer = runs.trainer(tmp_path, tiny_models.model("gpt2", "CausalLM"), data, options)
    trainer.train()
    trainer.evaluate()
    warnings = [each.getMessage() for each in caplog.records if " dataset gives " in each.getMessage()]
    assert [said in each for each in warnings] == [True] * count


@pytest.mark.parametrize(
    ("family", "head", "column", "limit"),
    [
        ("bert", "SequenceClassification", "input_ids", 64),
        ("roberta", "SequenceClassification", "input_ids", 62),
        ("gpt2", "CausalLM", "input_ids", 64),
        ("bart", "Seq2SeqLM", "input_ids", 64),
        ("bart", "Seq2SeqLM", "labels", 64),
        ("llama", "CausalLM", "input_ids", None),
        ("modernbert", "SequenceClassification", "input_ids", None),
        ("t5", "Seq2SeqLM", "labels", None),
    ],
)
def test_a_text_beyond_the_table_of_positions_is_refused(tmp_path, family, head, column, limit):
    model, data = runs.task(family, head, count=3)
    data[column][2] = [7] * ((limit or 64) + 1)
    ways_out = [{}]
    if limit:
        assert_refused(runs.trainer(tmp_path, model, data), f'max_length={limit} and overlong="truncate"')
        ways_out = [{"max_length": {column: limit}, "overlong": each} for each in ("truncate", "drop")]
        assert len(runs.trainer(tmp_path, model, data, {"indices": [0, 1]}).get_train_dataloader()) > 0
    for options in ways_out:
        assert runs.trainer(tmp_path, model, data, options).evaluate()["eval_loss"] > 0


def test_padding_never_overruns_the_table_of_positions(tmp_path):
    model, data = runs.task("gpt2", "CausalLM", count=3)
    for options in ({"pad_to_multiple_of": 80}, {"buckets": [80], "pad_to_bucket": True}):
        assert_refused(runs.trainer(tmp_path, model, data, options), "padded to 80")
    expected = tiny_models.mean_loss(model, data, range(3)).item()
    trainer = runs.trainer(tmp_path, model, data, {"layout": "packed", "max_length": 128})
    trainer.train()
    assert trainer.losses()[0] == pytest.approx(expected, 1e-4)
