"""snugbatch.hf in one process: data that needs care, and what it says of examples that are lost."""

import pytest
import tiny_models
import tokenizers
import torch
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


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("template", ["<s> $A </s>", "<s> $A", "$A </s> </s>"])
def test_truncation_is_the_tokenizers(tmp_path, side, template):
    tokenizer, text = tiny_models.tokenizer(truncation_side=side), "w5 w6 w7 w8 w9 w10"
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    data = {"input_ids": [tokenizer(text)["input_ids"]], "label": [1]}
    model, options = (
        tiny_models.model("bert", "SequenceClassification"),
        {"max_length": 5, "overlong": "truncate"},
    )
    trainer = runs.trainer(tmp_path, model, data, options, processing_class=tokenizer)
    for (batch,) in (trainer.get_train_dataloader(), trainer.get_eval_dataloader()):
        assert batch["input_ids"].tolist() == tokenizer([text], truncation=True, max_length=5)["input_ids"]


@pytest.mark.parametrize("options", [{"layout": "packed", "max_length": 16}, {"layout": "flat"}], ids=str)
def test_a_tokenizer_that_pads_on_the_left_can_pack(tmp_path, options):
    model, data = runs.task("llama", "CausalLM", count=5)
    tokenizer = tiny_models.tokenizer(padding_side="left")
    runs.assert_trains_like_the_oracle(
        runs.trainer(tmp_path, model, data, options, processing_class=tokenizer), data
    )


def test_unused_columns_of_plain_data_are_left_out(tmp_path):
    model, data = runs.task("bert", "TokenClassification", count=3)
    expected = tiny_models.mean_loss(model, data, range(3)).item()
    data["word_ids"] = [[None, *range(len(row) - 1)] for row in data["input_ids"]]
    data["offset_mapping"] = [[(0, 1)] * len(row) for row in data["input_ids"]]
    rows = [{name: data[name][number] for name in data} for number in range(3)]
    trainer = runs.Trainer(model, runs.arguments(tmp_path))
    assert [trainer.evaluate(each)["eval_loss"] for each in (data, rows)] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("options", [{"max_tokens": 64}, {"batch_size": 8}], ids=str)
def test_auto_find_batch_size_lowers_the_users_limit(tmp_path, options):
    def small_memory(module, args, named):
        if named["input_ids"].numel() > 32:
            raise RuntimeError("CUDA out of memory. (pretended)")

    model, data = tiny_models.model("llama", "CausalLM"), {"input_ids": [[7] * 8] * 16}
    model.register_forward_pre_hook(small_memory, with_kwargs=True)
    settings = {"auto_find_batch_size": True, "per_device_train_batch_size": 8}
    trainer = runs.trainer(tmp_path, model, data, options, settings=settings)
    trainer.train()
    assert trainer.sizes == [4, 4]


def test_images_and_their_tokens_stay_matched(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 40, "num_key_value_heads": 2, "head_dim": 8}
    vision = sizes | {"image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4, image_token_index=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    ids = [[5, 4, 4, 4, 4, *row] for row in tiny_models.rows(3)]
    data = {"input_ids": ids, "token_type_ids": [[int(token == 4) for token in row] for row in ids]}
    data |= {"labels": [[-100] * 5 + row[5:] for row in ids], "pixel_values": torch.rand(3, 3, 8, 8).tolist()}
    with pytest.raises(ValueError, match=r'image tokens.*use overlong="drop"'):
        runs.trainer(tmp_path, model, data, {"max_length": 6, "overlong": "truncate"}).train()
    found = runs.trainer(tmp_path, model, data, {"batch_size": 4, "fixed_shapes": True}).evaluate()[
        "eval_loss"
    ]
    assert found == pytest.approx(tiny_models.mean_loss(model, data, range(3)).item(), 1e-4)
