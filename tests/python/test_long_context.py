"""Context ranks' losses, and the Trainer with balanced ranks and FlexAttention."""

import pytest
import tiny_models
import torch
import trainer_runs as runs
from test_flex_attention import DEVICE, loader_of
from torch.nn.functional import cross_entropy

import snugbatch


@pytest.mark.parametrize("layout", ["padded", "flat", "packed"])
def test_context_ranks_add_up_to_the_unsplit_loss(layout):
    """The logits depend on a cell's token and position, so a label or a position in the wrong cell shows."""
    tokens, positions = torch.randn(2, tiny_models.VOCABULARY, tiny_models.VOCABULARY, device=DEVICE)

    def step_loss(**context):
        options = {"max_length": 36, "accumulation": 100, "position_ids": True, "world_size": 1}
        loss = 0
        for batch in loader_of(layout, objective=snugbatch.CausalLM(shift=True), **options, **context):
            logits = tokens[batch["input_ids"]] + positions[batch["position_ids"]]
            total = cross_entropy(logits.flatten(0, 1), batch["shift_labels"].flatten(), reduction="sum")
            loss += total / batch.labels_in_step
        return loss

    torch.testing.assert_close(sum(step_loss(context_rank=r, context_size=3) for r in range(3)), step_loss())


def test_a_gap_has_no_position_beyond_the_longest_example():
    corpus = snugbatch.Corpus([[1] * 16, [1] * 5])
    loader = snugbatch.Loader(
        corpus, layout="flat", batch_size=2, context_size=3, context_rank=0, world_size=1
    )
    assert loader.next()["position_ids"].max() <= 15


def test_a_sampler_balances_as_a_loader_does():
    corpus = snugbatch.Corpus(tiny_models.rows(60, longest=30))
    options = {"max_tokens": 60, "layout": "flat", "attention_break_even": 5, "rank": 1, "world_size": 3}
    expected = [batch.example_ids.tolist() for batch in snugbatch.Loader(corpus, **options)]
    assert list(snugbatch.BatchSampler(corpus.lengths(), **options)) == expected


def test_a_context_size_needs_the_ranks():
    with pytest.raises(ValueError, match="give world_size=1"):
        loader_of("flat", context_rank=0, context_size=2)


def test_the_trainer_takes_the_break_even_from_the_model(tmp_path):
    model, data = runs.task("llama", "CausalLM")
    trainer = runs.trainer(tmp_path, model, data, {"attention_break_even": "auto", "layout": "flat"})
    assert trainer.get_train_dataloader().state_dict()["fingerprint"]["attention_break_even"] == "96"
    runs.assert_trains_like_the_oracle(trainer, data)
    with pytest.raises(ValueError, match="context_size"):
        runs.trainer(tmp_path, model, data, {"context_size": 2})


@pytest.mark.filterwarnings("ignore")  # On a CPU FlexAttention has no gradients, which one check would use.
@pytest.mark.parametrize(("family", "head"), [("llama", "CausalLM"), ("bert", "TokenClassification")])
def test_the_trainer_hands_flex_attention_its_mask(tmp_path, monkeypatch, family, head):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # It would need a C++ compiler.
    model, data = runs.task(family, head, attn_implementation="flex_attention")
    reference = tiny_models.model(family, head)
    trainer = runs.trainer(tmp_path, model, data, {"layout": "packed", "max_length": 24})
    for batch in trainer.get_train_dataloader():
        assert batch["attention_mask"].shape == (len(batch["input_ids"]), 1, 24, 24)
        assert not isinstance(batch["attention_mask"], torch.Tensor)
        with torch.no_grad():
            expected = tiny_models.mean_loss(reference, data, batch.example_ids.tolist())
            torch.testing.assert_close(model(**batch).loss, expected)


@pytest.mark.filterwarnings("ignore")
def test_trl_keeps_its_own_mask(tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    model, data = runs.task("llama", "CausalLM", attn_implementation="flex_attention")
    trainer = runs.trainer(
        tmp_path,
        model,
        data,
        {"layout": "packed", "max_length": 24},
        kind=type("SFT", (snugbatch.hf.TrainerMixin, trl.SFTTrainer), {}),
        args=runs.arguments(tmp_path, trl.SFTConfig, bf16=False, gradient_checkpointing=False),
        processing_class=tiny_models.tokenizer(),
    )
    with torch.no_grad():
        assert trainer.compute_loss(model.train(), next(iter(trainer.get_train_dataloader()))).isfinite()
