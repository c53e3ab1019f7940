"""The mixin on other libraries' trainers, in one process."""

import copy

import datasets
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers
import trl
import whole_steps
from examples_at_random import epoch

import snugbatch.hf


@pytest.mark.parametrize("name", whole_steps.CASES)
def test_unequal_batches_step_as_the_trainer_does_on_all_the_data(tmp_path, name):
    whole_steps.assert_same_step(tmp_path, name, whole_steps.all_at_once(name))


def test_the_budget_holds_for_the_collators_batches(tmp_path):
    trainer = whole_steps.build(tmp_path, whole_steps.dpo(40), {"max_tokens": 100}, pad_to_multiple_of=4)
    cells = [batch["input_ids"].numel() for batch in trainer.get_train_dataloader()]
    assert 75 < max(cells) <= 100


def test_kto_keeps_its_batches_and_so_its_kl_estimate(tmp_path):
    weights = []
    for options in (None, {}):
        kind, model, data, _, own = whole_steps.kto(12)
        case = (kind, model, data, {"ref_model": whole_steps.reference_model()}, own)
        whole_steps.build(tmp_path, case, options, gradient_accumulation_steps=1).train()
        weights.append(tiny_models.weights(model))
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize(("loss_type", "grouped"), [("sigmoid", True), ("aot", False)])
def test_a_loss_across_pairs_is_not_grouped(tmp_path, loss_type, grouped):
    trainer = whole_steps.build(tmp_path, whole_steps.dpo(60), {}, loss_type=[loss_type])
    masks = [batch["attention_mask"] for batch in trainer.get_train_dataloader()]
    longer_of_each_pair = [mask.sum(1).view(2, -1).amax(0) for mask in masks]
    assert (max(each.max() - each.min() for each in longer_of_each_pair) <= 3) == grouped


def tokenized_pairs(count):
    prompts = tiny_models.rows(count, 0, 4)
    data = {"prompt_length": [len(row) for row in prompts]}
    for side, seed in (("chosen", 1), ("rejected", 2)):
        answers = tiny_models.rows(count, seed)
        data[f"{side}_input_ids"] = [[*p, *a, tiny_models.EOS] for p, a in zip(prompts, answers, strict=True)]
    return data


@pytest.mark.parametrize("name", ["dpo", "reward"])
@pytest.mark.parametrize("form", ["dataset", "padded corpus"])
def test_tokenized_pairs_train_as_their_texts_do(tmp_path, name, form):
    kind, model, _, named, own = whole_steps.CASES[name](whole_steps.COUNT)
    data = tokenized_pairs(whole_steps.COUNT)
    if form == "padded corpus":
        del data["prompt_length"]
        rows = data["chosen_input_ids"]
        data["chosen_attention_mask"] = [[1] * len(row) + [0] * (20 - len(row)) for row in rows]
        data["chosen_input_ids"] = [row + [tiny_models.PAD] * (20 - len(row)) for row in rows]
        data = snugbatch.Corpus(data)
    case = (kind, model, data, named, own)
    trainer = whole_steps.build(tmp_path, case, {"max_tokens": 72}, gradient_accumulation_steps=12)
    whole_steps.assert_close(whole_steps.step(trainer), whole_steps.all_at_once(name))


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"chosen_labels": [[1]] * 3}, "chosen_labels"),
        ({"prompt_length": [9] * 3}, "needs 9"),
        ({"prompt_input_ids": [[5]] * 3}, "'prompt_input_ids' would not be used"),
        ({"prompt_ids": [[5]] * 3}, "'prompt_ids' would not be used"),
    ],
)
def test_pairs_that_dpo_would_misread_are_refused(tmp_path, extra, cause):
    kind, model, _, named, own = whole_steps.dpo(3)
    with pytest.raises(ValueError, match=cause):
        whole_steps.build(tmp_path, (kind, model, tokenized_pairs(3) | extra, named, own), {})


@pytest.mark.parametrize("name", ["dpo", "reward", "sft"])
def test_columns_and_prepared_data_are_evaluated_as_their_dataset_is(tmp_path, name):
    kind, model, _, named, own = whole_steps.CASES[name](3)
    columns = {"input_ids": tiny_models.rows(3)} if name == "sft" else tokenized_pairs(3)
    trainer = whole_steps.build(tmp_path, (kind, model, columns, named, own), {})
    expected = pytest.approx(trainer.evaluate()["eval_loss"])
    assert trainer.evaluate(trainer.eval_dataset)["eval_loss"] == expected
    named |= {
        "train_dataset": datasets.Dataset.from_dict(columns),
        "processing_class": tiny_models.tokenizer(),
    }
    assert (
        type(trainer)(model, args=trainer.args, eval_dataset=columns, **named).evaluate()["eval_loss"]
        == expected
    )


@pytest.mark.parametrize("name", ["dpo", "reward"])
@pytest.mark.parametrize(("max_length", "drops"), [(4, True), (20, False)])
def test_pairs_that_trl_drops_are_counted(tmp_path, caplog, name, max_length, drops):
    kind, model, _, named, own = whole_steps.CASES[name](3)
    prompts = [[5], [5, 6, 7, 8, 9], [6]]
    data = {
        f"{side}_input_ids": [[*prompt, answer, tiny_models.EOS] for prompt in prompts]
        for side, answer in (("chosen", 10), ("rejected", 11))
    }
    whole_steps.build(tmp_path, (kind, model, data, named, own), {}, max_length=max_length)
    assert (f"{kind.__name__} drops 1 of 3 examples" in caplog.text) == drops
    assert (" drops " in caplog.text) == drops


@pytest.mark.parametrize(("name", "metric"), [("dpo", "eval_rewards/margins"), ("reward", "eval_margin")])
def test_metrics_give_every_pair_the_same_weight(tmp_path, name, metric):
    def last_logged(options, **settings):
        trainer = whole_steps.build(tmp_path, whole_steps.CASES[name](12), options, **settings)
        trainer.evaluate()
        return trainer.state.log_history[-1][metric]

    expected = last_logged(None, per_device_eval_batch_size=12)
    assert last_logged({"max_tokens": 72}) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_tokens": 16}, "lower DPOConfig's max_length"), ({"max_length": 2, "overlong": "drop"}, "all 3")],
)
def test_pairs_that_do_not_fit_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        whole_steps.build(tmp_path, whole_steps.dpo(3), options).train()


def test_a_declared_mask_that_dpo_would_ignore_is_refused(tmp_path):
    kind, model, _, named, own = whole_steps.dpo(3)
    data = tokenized_pairs(3)
    data["chosen_turns"] = [[1] * len(row) for row in data["chosen_input_ids"]]
    corpus = snugbatch.Corpus(data, roles={"chosen_turns": "loss_mask"})
    with pytest.raises(ValueError, match="would not apply the column 'chosen_turns'"):
        whole_steps.build(tmp_path, (kind, model, corpus, named, own), {})


def test_a_mix_of_pairs_is_refused(tmp_path):
    kind, model, _, named, own = whole_steps.dpo(3)
    corpus = snugbatch.concat(dict.fromkeys("ab", snugbatch.Corpus(tokenized_pairs(3))))
    with pytest.raises(ValueError, match="interleave_datasets"):
        whole_steps.build(tmp_path, (kind, model, corpus, named, own), {"weights": {"a": 1, "b": 2}})


def sft(folder, model, data, options=None, **settings):
    settings = {"num_train_epochs": 2, "learning_rate": runs.RATE, "max_length": None} | settings
    return whole_steps.build(folder, (trl.SFTTrainer, model, data, {}, {}), options or {}, **settings)


PACKING = {"packing": True, "max_length": 16, "pad_to_multiple_of": "auto"}


@pytest.mark.parametrize(
    ("as_corpus", "settings", "options"),
    [
        (False, {"padding_free": True}, {}),
        (False, {}, {"layout": "packed", "max_length": 16}),
        (False, PACKING, {}),
        (True, PACKING | {"assistant_only_loss": True}, {}),
        (True, {}, {}),
    ],
    ids=str,
)
def test_sft_trainer(tmp_path, as_corpus, settings, options):
    model, data = runs.task("llama", "CausalLM")
    given = data | {
        "assistant_masks": [
            [0] * (len(row) // 2) + [1] * (len(row) - len(row) // 2) for row in data["input_ids"]
        ]
    }
    data["labels"] = [[-100] * (len(row) // 2) + row[len(row) // 2 :] for row in data["input_ids"]]
    given = snugbatch.Corpus(given) if as_corpus else datasets.Dataset.from_dict(given)
    trainer = sft(tmp_path, model, given, options, include_num_input_tokens_seen="all", **settings)
    reference = copy.deepcopy(runs.task("llama", "CausalLM")[0])
    trainer.train()
    assert trainer.losses() == pytest.approx(
        tiny_models.descend(reference, data, trainer.steps, runs.RATE), 1e-3
    )
    tokens = 2 * sum(map(len, data["input_ids"]))
    assert trainer.state.log_history[-2]["num_tokens"] == trainer.state.num_input_tokens_seen == tokens
    expected = tiny_models.mean_loss(reference, data, range(17)).item()
    for dataset in (None, given):
        assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(expected, 1e-3)
    if "packing" in settings:
        assert trainer.args.packing
        batch = next(iter(trainer.get_train_dataloader()))
        assert batch["input_ids"].shape[1] == 16
        assert batch.num_examples > len(batch["input_ids"])


@pytest.mark.parametrize("as_corpus", [False, True])
@pytest.mark.parametrize(("strategy", "tokens"), [("bfd", 8 + 3), ("bfd_split", 20 + 3), ("wrapped", 20 + 3)])
def test_sft_packing_keeps_the_tokens_that_trl_would(tmp_path, as_corpus, strategy, tokens):
    data = {"input_ids": [[7] * 20, [8] * 3]}
    model, data = tiny_models.model("llama", "CausalLM"), snugbatch.Corpus(data) if as_corpus else data
    trainer = sft(tmp_path, model, data, packing=True, max_length=8, packing_strategy=strategy)
    assert trainer.get_train_dataloader().report().tokens == tokens


@pytest.mark.parametrize(
    ("overlong", "kept"), [("truncate", range(7, 15)), ("split", range(5, 15)), ("drop", ())], ids=str
)
def test_the_loaders_overlong_overrides_that_of_sft_packing(tmp_path, overlong, kept):
    model, data = tiny_models.model("llama", "CausalLM"), {"input_ids": [list(range(5, 15)), [20, 21]]}
    settings = {"packing": True, "max_length": 8, "truncation_mode": "keep_end"}
    (batch,) = sft(tmp_path, model, data, {"overlong": overlong}, **settings).get_train_dataloader()
    ids = batch["input_ids"]
    assert sorted(ids[ids != tiny_models.PAD].tolist()) == [*kept, 20, 21]


def test_wrapped_rows_of_a_dataset_are_trls(tmp_path):
    data = {"input_ids": [[7] * 10, [8] * 3]}
    settings = {"packing": True, "max_length": 8, "packing_strategy": "wrapped"}
    trainer = sft(tmp_path, tiny_models.model("llama", "CausalLM"), data, **settings)
    for (batch,) in (trainer.get_train_dataloader(), trainer.get_eval_dataloader()):
        assert sorted(batch["labels"].tolist()) == [[7] * 8, [7, 7, 8, 8, 8, -100, -100, -100]]


def padded(rows, side, width, fill=tiny_models.PAD):
    pads = [[fill] * (width - len(row)) for row in rows]
    return [pad + row if side == "left" else row + pad for row, pad in zip(rows, pads, strict=True)]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"truncation_mode": "keep_end"},
        {"packing": True},
        {"packing": True, "packing_strategy": "wrapped"},
    ],
    ids=str,
)
def test_sft_removes_padding_before_trl_cuts_or_packs(tmp_path, side, settings):
    rows, turns = [[5, 6], [7, 8, 9, 10, 11]], [[1, 1], [0, 0, 1, 1, 1]]
    stored = {
        "input_ids": padded(rows, side, 6),
        "attention_mask": padded([[1] * len(row) for row in rows], side, 6, 0),
        "assistant_masks": padded(turns, side, 6, 1),
    }
    model, batches = tiny_models.model("llama", "CausalLM"), []
    for data in (stored, {"input_ids": rows, "assistant_masks": turns}):
        trainer = sft(tmp_path, model, data, max_length=4, **settings)
        batches.append([epoch(trainer.get_train_dataloader()), epoch(trainer.get_eval_dataloader())])
    assert batches[0] == batches[1]
    if not settings:
        assert sorted(batches[0][0][0]["labels"][1]) == [[-100, -100, 9, 10], [5, 6, -100, -100]]


def test_sft_takes_ids_that_have_lost_their_padding_but_not_their_mask(tmp_path):
    data = {"input_ids": [[5, 6]], "attention_mask": [[0, 1, 1]]}
    (batch,) = sft(tmp_path, tiny_models.model("llama", "CausalLM"), data).get_train_dataloader()
    assert batch["labels"].tolist() == [[5, 6]]


@pytest.mark.parametrize("name", ["sft", "dpo", "reward"])
@pytest.mark.parametrize(
    ("mask", "cause"), [([1, 1, 0, 0, 0, 0], "has 6 values for 4 ids"), ([1, 0, 1, 0], "is not one run")]
)
def test_a_mask_that_does_not_say_where_the_padding_is_gets_refused(tmp_path, name, mask, cause):
    kind, model, _, named, own = whole_steps.CASES[name](1)
    prefix = "" if name == "sft" else "chosen_"
    data = {
        f"{prefix}input_ids": [[5, 6, 0, 0]],
        f"{prefix}attention_mask": [mask],
        "rejected_input_ids": [[5, 7]],
    }
    with pytest.raises(ValueError, match=f"'{prefix}attention_mask' {cause}"):
        whole_steps.build(tmp_path, (kind, model, data, named, own), {})


@pytest.mark.parametrize("name", ["dpo", "reward"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_pairs_lose_their_padding_before_trl_applies_max_length(tmp_path, name, side):
    kind, model, _, named, own = whole_steps.CASES[name](1)
    data, stored = tokenized_pairs(3), {}
    for prefix in ("chosen", "rejected"):
        rows = data[f"{prefix}_input_ids"]
        stored[f"{prefix}_input_ids"] = padded(rows, side, 30)
        stored[f"{prefix}_attention_mask"] = padded([[1] * len(row) for row in rows], side, 30, 0)
    cases = [(kind, model, each, named, own) for each in (data, data | stored)]
    loaders = [whole_steps.build(tmp_path, case, {}, max_length=20).get_train_dataloader() for case in cases]
    assert epoch(loaders[0]) == epoch(loaders[1])


def test_sft_leaves_stored_padding_to_a_collator_of_the_users(tmp_path):
    def stack(rows):
        return {name: torch.tensor([row[name] for row in rows]) for name in ("input_ids", "labels")}

    data = {"input_ids": [[5, 6, 0], [7, 8, 9]], "attention_mask": [[1, 1, 0], [1, 1, 1]]}
    case = (trl.SFTTrainer, tiny_models.model("llama", "CausalLM"), data, {"data_collator": stack}, {})
    (batch,) = whole_steps.build(tmp_path, case, {}).get_train_dataloader()
    assert sorted(batch["input_ids"].tolist()) == data["input_ids"]


def test_sft_packing_gives_a_router_no_padding(tmp_path):
    losses = []
    for settings in ({}, PACKING):
        trainer = sft(tmp_path, *runs.task("mixtral", "CausalLM", count=3), max_steps=1, **settings)
        losses.append(trainer.train().training_loss)
    assert losses[0] == pytest.approx(losses[1], 1e-5)


def test_the_manuals_sft_trainer_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = runs.task("llama", "CausalLM")
    before = tiny_models.mean_loss(model, data, range(17))
    names = {"model": model, "corpus": snugbatch.Corpus(data), "tokenizer": tiny_models.tokenizer()}
    runs.snippet("transformers' Trainer", 2, trl=trl, **names)
    assert tiny_models.mean_loss(model.cpu(), data, range(17)) < before


def test_a_corpus_and_texts_are_evaluated_as_each_is_alone(tmp_path):
    model, data = runs.task("llama", "CausalLM")
    corpus, texts = snugbatch.Corpus(data), datasets.Dataset.from_dict(whole_steps.sft(6)[2])
    expected = {
        "ids": sft(tmp_path, model, corpus, eval_strategy="epoch").evaluate()["eval_loss"],
        "texts": whole_steps.all_at_once("sft", 6)[2],
    }

    def build(**settings):
        mixed = type("SFTTrainer", (snugbatch.hf.TrainerMixin, trl.SFTTrainer), {})
        args = runs.arguments(tmp_path, trl.SFTConfig, bf16=False, eval_strategy="epoch", **settings)
        both = {"ids": corpus, "texts": texts}
        marked = snugbatch.Corpus(data | {"labels": data["input_ids"]})
        tokenizer = tiny_models.tokenizer()
        return mixed(model, args, train_dataset=marked, eval_dataset=both, processing_class=tokenizer)

    trainer = build()
    found = trainer.evaluate()
    assert {name: found[f"eval_{name}_loss"] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert trainer.evaluate(texts)["eval_loss"] == pytest.approx(expected["texts"], rel=1e-4)
    with pytest.raises(ValueError, match="must be a Corpus too"):
        build(assistant_only_loss=True)


@pytest.mark.parametrize(
    ("max_length", "options", "remedy"),
    [
        (8, {}, "set SFTConfig's packing=False and max_length=None"),
        (None, {"max_tokens": 4}, "raise it, let the collator truncate"),
        (None, {"pad_id": 4}, "leave it out of loader_options, and let"),
    ],
)
def test_advice_for_a_corpus_with_an_own_collator(tmp_path, max_length, options, remedy):
    _, model, data, named, _ = whole_steps.own_collator(3)
    case = (trl.SFTTrainer, model, snugbatch.Corpus(data), named, {})
    with pytest.raises(ValueError, match=remedy):
        whole_steps.build(tmp_path, case, options, max_length=max_length).get_train_dataloader()


def test_rows_that_trl_has_packed_are_refused(tmp_path):
    data = {"input_ids": [[5, 6, 7, 8]], "seq_lengths": [[2, 2]]}
    with pytest.raises(ValueError, match="TRL has packed"):
        sft(tmp_path, tiny_models.model("llama", "CausalLM"), data).train()


def test_assistant_only_loss_needs_a_mask_in_the_corpus(tmp_path):
    model, data = runs.task("llama", "CausalLM")
    with pytest.raises(ValueError, match="neither labels nor a loss mask"):
        sft(tmp_path, model, snugbatch.Corpus(data), assistant_only_loss=True)


@pytest.mark.parametrize("name", ["GRPOTrainer", "RLOOTrainer"])
def test_a_trainer_that_cannot_work_is_refused_by_name(name):
    with pytest.raises(TypeError, match=f"does not support TRL's {name}"):
        type("Mixed", (snugbatch.hf.TrainerMixin, getattr(trl, name)), {})()


@pytest.mark.parametrize("settings", [{"lmbda": 0.5}, {"seq_kd": True}], ids=str)
def test_gkd_that_would_generate_is_refused(tmp_path, settings):
    with pytest.raises(ValueError, match="set lmbda=0 and seq_kd=False"):
        whole_steps.build(tmp_path, whole_steps.gkd(3), {}, **settings).train()


def test_gkd_needs_padded_rows(tmp_path):
    with pytest.raises(ValueError, match='use layout="padded"'):
        whole_steps.build(tmp_path, whole_steps.gkd(3), {"layout": "flat"}).train()


@pytest.mark.parametrize(
    ("role", "column"), [("loss_mask", [0, 0, 1, 1]), ("prompt_length", 2), ("labels", [-100, -100, 7, 8])]
)
def test_gkd_never_learns_what_a_role_leaves_out(tmp_path, role, column):
    kind, model, _, named, own = whole_steps.gkd(1)
    corpus = snugbatch.Corpus({"input_ids": [[5, 6, 7, 8]], "own": [column]}, roles={"own": role})
    with pytest.raises(ValueError, match=f"rename it to '{role}'"):
        whole_steps.build(tmp_path, (kind, model, corpus, named, own), {})
    trainer = whole_steps.build(tmp_path, (kind, model, corpus.rename({"own": role}), named, own), {})
    assert trainer.get_train_dataloader().next()["labels"].tolist() == [[-100, -100, 7, 8]]


@pytest.mark.parametrize(("name", "column"), [("loss_mask", [0, 0, 1, 1]), ("prompt_length", 2)])
def test_sft_says_that_only_a_corpus_applies_a_column(tmp_path, caplog, name, column):
    kind, model, _, named, own = whole_steps.sft(1)
    data = {"input_ids": [[5, 6, 7, 8]], name: [column]}
    whole_steps.build(tmp_path, (kind, model, data, named, own), {}).get_train_dataloader()
    assert f"ignores a dataset's column '{name}'" in caplog.text
    trainer = whole_steps.build(tmp_path, (kind, model, snugbatch.Corpus(data), named, own), {})
    assert trainer.get_train_dataloader().next()["labels"].tolist() == [[-100, -100, 7, 8]]


def test_sentence_transformers(tmp_path):
    st = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import losses

    transformers.AutoModel.from_config(tiny_models.model("bert", "MaskedLM").config).save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)
    mixed = type("Mixed", (runs.Recording, snugbatch.hf.TrainerMixin, st.SentenceTransformerTrainer), {})
    scores = [number / 12 for number in range(12)]
    data = datasets.Dataset.from_dict(
        {"one": whole_steps.texts(12, 0), "other": whole_steps.texts(12, 1), "score": scores}
    )

    def build(kind, settings, **named):
        model = st.SentenceTransformer(str(tmp_path), device="cpu")
        settings = {"num_train_epochs": 1, "learning_rate": 0.5} | settings
        args = runs.arguments(tmp_path, st.SentenceTransformerTrainingArguments, **settings)
        loss = losses.CosineSimilarityLoss(model)
        return kind(model, args, train_dataset=data, eval_dataset=data, loss=loss, **named)

    # No accumulation in the reference: transformers 5.5 divides this trainer's gradient by it once too often.
    whole = {f"per_device_{kind}_batch_size": 12 for kind in ("train", "eval")}
    whole["gradient_accumulation_steps"] = 1
    expected = whole_steps.step(build(st.SentenceTransformerTrainer, whole))
    trainer = build(mixed, {"gradient_accumulation_steps": 12}, loader_options={"max_tokens": 60})
    whole_steps.assert_close(whole_steps.step(trainer), expected)
    assert len(set(trainer.sizes)) > 1
    ungrouped = snugbatch.BatchSampler([1] * 12, batch_size=3, seed=42, group_by_length=False)
    assert [batch.example_ids.tolist() for batch in build(mixed, {}).get_train_dataloader()] == list(
        ungrouped
    )
    with pytest.raises(ValueError, match="batch_sampler=no_duplicates"):
        build(mixed, {"batch_sampler": "no_duplicates"}).train()
