"""Roles and padded data, as Python and the Trainer have them. The rules are tested in C++."""

import logging
import pickle
import warnings

import datasets
import pytest
import tiny_models
import torch
import trainer_runs as runs
from examples_at_random import epoch, random_rows

import snugbatch
from snugbatch import CausalLM, Corpus, Loader

IN_ORDER = {"batch_size": 8, "shuffle": False, "group_by_length": False}
ROWS = [[5, 6, 7, 8], [9, 10]]


def padded(columns, side, width=24, fills=(("labels", -100),)):
    def pad(row, fill):
        padding = [fill] * (width - len(row))
        return padding + row if side == "left" else row + padding

    columns = columns | {"attention_mask": [[1] * len(row) for row in columns["input_ids"]]}
    return {
        name: [pad(row, dict(fills).get(name, 0)) for row in rows] if isinstance(rows[0], list) else rows
        for name, rows in columns.items()
    }


def test_roles_are_listed_pickled_and_refused_by_name():
    corpus = Corpus({"input_ids": ROWS, "tags": ROWS, "idx": [0, 1]}, roles={"tags": "labels"})
    expected = {"input_ids": "sequence", "tags": "labels", "idx": "per_example"}
    assert corpus.roles == pickle.loads(pickle.dumps(corpus)).roles == expected
    assert corpus.with_roles({"idx": "position"}).roles == expected | {"idx": "position"}
    with pytest.raises(ValueError, match=r"'tags' has the role 'label'.*sequence, labels"):
        corpus.with_roles({"tags": "label"})
    with pytest.raises(ValueError, match="roles names the column 'tag'"):
        Corpus({"input_ids": ROWS}, roles={"tag": "labels"})
    with pytest.raises(TypeError, match="a dict from columns to roles"):
        corpus.with_roles(["tags"])


def test_a_declared_sequence_of_equal_rows_keeps_its_per_token_columns():
    data = {"tokens": [[5, 6], [7, 8]], "tags": [[1, 2], [3, 4]]}
    for corpus in (
        Corpus(data, roles={"tokens": "sequence"}),
        Corpus(data).with_roles({"tokens": "sequence"}),
    ):
        (batch,) = Loader(corpus, layout="flat", **IN_ORDER)
        assert batch["tags"].tolist() == [[1, 2, 3, 4]]
        assert snugbatch.segment_mask(batch, False, torch.bool)[0, 0, 0].tolist() == [
            True,
            True,
            False,
            False,
        ]
    with pytest.raises(ValueError, match="see each other"):
        snugbatch.check_separation(
            torch.nn.Embedding(9, 4), batch, lambda table, b: table(b["tokens"]).cumsum(1)
        )


def test_an_undeclared_prompt_is_warned_of_once_and_the_advice_works():
    corpus = Corpus({"input_ids": ROWS, "prompt_length": [3, 1]})
    with pytest.warns(UserWarning, match=r'with_roles\({"prompt_length": "prompt_length"}\)') as said:
        loader = Loader(corpus, objective=CausalLM(), **IN_ORDER)
        assert loader.next().num_labels == loader.next().num_labels == 4
    assert [each.filename for each in said] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        declared = corpus.with_roles({"prompt_length": "prompt_length"})
        assert Loader(declared, objective=CausalLM(), **IN_ORDER).next().num_labels == 2


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "form", [dict, datasets.Dataset.from_dict, lambda data: {k: torch.tensor(v) for k, v in data.items()}]
)
def test_padded_data_gives_the_batches_of_the_unpadded(side, form):
    rows = random_rows(50)
    data = {"input_ids": rows, "token_type_ids": [[1] * len(row) for row in rows], "label": list(range(50))}
    expected = epoch(Loader(Corpus(data), max_tokens=64))
    for columns in (None, list(data)):
        loader = Loader(Corpus(form(padded(data, side)), columns=columns), max_tokens=64)
        assert epoch(loader) == expected
        assert loader.report().removed_padding == 50 * 24 - sum(map(len, rows))
        assert f"removed {loader.report().removed_padding} stored pad tokens" in str(loader.report())


def test_a_mask_that_was_not_asked_for_still_marks_the_padding():
    dataset = datasets.Dataset.from_dict(padded({"input_ids": ROWS, "idx": [0, 1]}, "right"))
    corpus = Corpus(dataset.with_format("torch", columns=["input_ids"]))
    assert (corpus.columns, corpus.lengths().tolist()) == (["input_ids", "attention_mask"], [4, 2])
    assert Corpus(
        {"input_ids": ROWS, "cross_attention_mask": [None, [[1]]]}, columns=["input_ids"]
    ).columns == ["input_ids"]
    data = {"input_ids": ROWS, "y": [[3, 0, 0], [4, 5, 0]], "decoder_attention_mask": [[1, 0, 0], [1, 1, 0]]}
    corpus = Corpus(data, columns=["input_ids", "y"], roles={"y": "labels"})
    assert Loader(corpus, objective=snugbatch.Seq2Seq(), **IN_ORDER).next()["y"].tolist() == [
        [3, -100],
        [4, 5],
    ]


@pytest.mark.parametrize(
    ("more", "objective", "said"),
    [
        ({"labels": [[3, 0, 0], [4, 5, 0]]}, snugbatch.Seq2Seq(), "3 tokens in 'labels'.*trained on"),
        ({"offsets": torch.zeros(2, 24, 2)}, None, "'offsets'.*may not line up"),
    ],
)
def test_padding_that_stays_is_warned_of_only_beside_padded_inputs(more, objective, said):
    with pytest.warns(UserWarning, match=said):
        Loader(Corpus(padded({"input_ids": ROWS}, "right") | more), objective=objective, **IN_ORDER)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Loader(Corpus({"input_ids": ROWS} | more), objective=objective, **IN_ORDER)


def test_declared_labels_keep_their_names():
    dataset = datasets.Dataset.from_dict({"input_ids": ROWS, "tags": [[0, 1, 1, 0], [1, 0]]})
    dataset = dataset.cast_column("tags", datasets.Sequence(datasets.ClassLabel(names=["O", "NAME"])))
    assert Corpus(dataset, roles={"tags": "labels"}).label_names == ["O", "NAME"]
    assert Corpus(dataset).label_names is None


def test_a_filler_row_gives_finite_gradients_only_when_it_is_attended():
    def gradient(**options):
        torch.manual_seed(0)
        table, attention = torch.nn.Embedding(11, 4), torch.nn.MultiheadAttention(4, 1, batch_first=True)
        (batch,) = Loader(Corpus({"input_ids": ROWS, "label": [0, 1]}), **IN_ORDER, **options)
        x = table(batch["input_ids"])
        scores = attention(x, x, x, key_padding_mask=~batch["attention_mask"])[0][:, 0]
        torch.nn.functional.cross_entropy(scores, batch["labels"]).backward()
        return attention.in_proj_weight.grad, x, batch.lengths

    assert gradient(fixed_shapes=True)[0].isnan().any()
    found, x, lengths = gradient(fixed_shapes=True, attend_fillers=True)
    torch.testing.assert_close(found, gradient()[0])
    assert len(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True).data) == 4 + 2 + 6


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "kind",
    [
        ("bert", "SequenceClassification"),
        ("bert", "TokenClassification"),
        ("gpt2", "CausalLM"),
        ("t5", "Seq2SeqLM"),
    ],
    ids=str,
)
def test_the_trainer_trains_on_padded_data_as_on_the_unpadded(tmp_path, kind, side):
    model, data = runs.task(*kind)
    runs.assert_trains_like_the_oracle(runs.trainer(tmp_path, model, padded(data, side)), data)


@pytest.mark.parametrize("name", ["assistant_masks", "completion_mask", "loss_mask", "declared"])
def test_the_trainer_applies_masks_and_says_so(tmp_path, caplog, name):
    data = {"input_ids": ROWS, name: [[0, 0, 1, 0], [0, 1]]}
    dataset = Corpus(data, roles={name: "loss_mask"}) if name == "declared" else data
    trainer = runs.trainer(tmp_path, tiny_models.model("gpt2", "CausalLM"), dataset, IN_ORDER)
    with caplog.at_level(logging.WARNING):
        (batch,) = trainer.get_train_dataloader()
    assert batch["labels"].tolist() == [[-100, -100, 7, -100], [-100, 10, -100, -100]]
    assert (f"{name!r} is applied" in caplog.text) == (name != "declared")


@pytest.mark.parametrize("options", [{}, {"fixed_shapes": True}], ids=str)
def test_the_trainer_takes_multi_hot_integers(tmp_path, options):
    data = {"input_ids": ROWS, "labels": [[1, 0, 1], [0, 0, 1]]}
    model = tiny_models.model("bert", "SequenceClassification", num_labels=3)
    (batch,) = runs.trainer(tmp_path, model, data, IN_ORDER | options).get_train_dataloader()
    assert (batch["labels"].tolist(), batch.labels_in_step) == (data["labels"], 2)


def test_the_trainer_gives_declared_labels_to_the_model_as_labels(tmp_path):
    model, data = runs.task("bert", "TokenClassification")
    corpus = Corpus(
        {"input_ids": data["input_ids"], "ner_tags": data["labels"]}, roles={"ner_tags": "labels"}
    )
    plain = {name: data[name] for name in ("input_ids", "labels")}
    runs.assert_trains_like_the_oracle(runs.trainer(tmp_path, model, corpus), plain)


def test_a_checkpoint_from_before_masks_and_the_tokenizers_truncation_resumes(tmp_path):
    def make(data, **named):
        options = {"max_length": 6, "overlong": "truncate"}
        settings = {"save_strategy": "steps", "save_steps": 2}
        return runs.trainer(
            tmp_path, tiny_models.model("gpt2", "CausalLM"), data, options, settings=settings, **named
        )

    rows = tiny_models.rows(17)
    before = make({"input_ids": rows})
    before.train()
    tokenizer = tiny_models.tokenizer()
    tokenizer.truncation_side = "left"
    masks = [[1] * len(row) for row in rows]
    after = make({"input_ids": rows, "assistant_masks": masks}, processing_class=tokenizer)
    after.train(str(tmp_path / "checkpoint-2"))
    assert after.steps == before.steps[2:]


@pytest.mark.parametrize("kind", [int, bool, float])
@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("input_ids", "attention_mask"),
        ("chosen_input_ids", "chosen_attention_mask"),
        ("tokens", "attention_mask"),
        ("tokens", "tokens_attention_mask"),
    ],
)
def test_a_mask_with_zeros_that_does_not_line_up_is_left_out_with_a_warning(name, mask, kind):
    def data(*values):
        return {name: [[5, 6, 0], [7]], mask: [[kind(each) for each in values], [kind(1)]], "n": [1, 2]}

    roles, warning = {name: "sequence"}, f"'{mask}' has zeros, but not the lengths of '{name}'"
    with pytest.warns(UserWarning, match=warning):
        Corpus(data(1, 1, 0, 0), roles=roles).select([name])
    with pytest.warns(UserWarning, match=warning):
        Corpus(data(1, 1, 0, 0), columns=[name], roles=roles)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert Corpus(data(1, 1, 1, 1), roles=roles).select([name]).columns == [name]
        assert Corpus(data(1, 1, 0, 0), roles=roles).select(["n"]).columns == ["n"]
