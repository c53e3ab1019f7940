"""check_separation refuses the models whose examples see each other, and leaves every model as it was."""

import copy

import peft
import pytest
import tiny_models
import torch
import torch.distributed as dist
import trainer_runs as runs
import transformers
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.utils.checkpoint import checkpoint

from snugbatch import CausalLM, Corpus, Loader, check_separation, segment_mask

LEAK = "^snugbatch: the examples of a batch see each other in "
ROWS = [[5, 6, 7, 8, 9], [10, 11, 12, 13], [14, 15, 16, 17], [18, 19]]
PACKED = {"layout": "packed", "max_length": 8}  # The rows [5 + 2 + a tail of 1] and [4 + 4].
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SETTINGS = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bamba": {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 4},
    "mamba2": {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 4, "chunk_size": 4},
    "mistral": {"sliding_window": 3},
    "mixtral": {"num_local_experts": 4, "output_router_logits": True, "router_jitter_noise": 0.1},
}


def untrained(family, head="CausalLM", **settings):
    sizes = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.02}
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **sizes | SETTINGS.get(family, {}) | settings)
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config)


def batch_of(rows=ROWS, **options):
    (batch,) = Loader(Corpus(rows), batch_size=4, shuffle=False, **PACKED | options)
    return batch


def causal_batch(rows=ROWS, **options):
    return batch_of(rows, objective=CausalLM(), **options)


class Own(nn.Module):
    """A table, and then `layers(self, embedded, batch)`."""

    def __init__(self, layers, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.layers = nn.Embedding(40, 4, padding_idx=0), layers
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, **batch):
        return self.layers(self, self.table(batch["input_ids"]), batch)


def within_examples(x, batch):
    return segment_mask(batch, causal=True, dtype=torch.bool)[:, 0].to(x.dtype) @ x


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "mistral", "mixtral"])
def test_decoders_that_separate_pass(family, dtype):
    model = untrained(family).to(dtype).train()
    check_separation(model, causal_batch(fixed_shapes=True))
    check_separation(model, causal_batch(layout="flat"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["lfm2", "bamba", "mamba2"])
def test_untrained_convolutions_and_recurrences_are_refused(family, dtype):
    model = untrained(family).to(dtype)
    with pytest.raises(ValueError, match=f'{LEAK}{type(model).__name__}: .*use layout="padded"$'):
        check_separation(model, causal_batch())


def test_a_decoder_is_told_to_drop_its_cache():
    with pytest.raises(ValueError, match=f"{LEAK}LlamaForCausalLM: .*pass use_cache=False"):
        check_separation(untrained("llama"), batch_of())


@pytest.mark.parametrize("passed", [[], ["position_ids"], ["use_cache"]])
def test_a_forward_is_told_what_it_leaves_out(passed):
    def forward(model, batch):
        return model(batch["input_ids"], **{name: batch[name] for name in passed})

    with pytest.raises(
        ValueError, match=f"{LEAK}.*forward= must give it .*position_ids, and use_cache=False"
    ):
        check_separation(untrained("llama"), {**batch_of(), "use_cache": False}, forward)


def test_ids_of_another_tokenizer_are_not_blamed_on_the_layout():
    batch = batch_of()
    with pytest.raises(ValueError, match=r"the id 5\d{4}, but its vocab_size .* own tokenizer$"):
        check_separation(untrained("llama"), {**batch, "input_ids": batch["input_ids"] + 50_000})


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_encoder_passes_with_its_segment_mask_only(family, dtype):
    model = untrained(family, "TokenClassification").to(dtype).train()
    for batch in (batch_of(), batch_of(ROWS[:1])):
        mask = segment_mask(batch, causal=False, dtype=dtype)
        check_separation(model, {**batch, "attention_mask": mask})
        with pytest.raises(ValueError, match=f"{LEAK}.*segment_mask\\(batch, causal=False"):
            check_separation(model, {**batch, "attention_mask": torch.ones_like(batch["input_ids"])})


def test_a_mask_is_not_advised_where_it_would_lose_a_sliding_window():
    model = tiny_models.model("modernbert", "TokenClassification")
    batch = batch_of()
    with pytest.raises(ValueError, match=f'{LEAK}.*use layout="padded"$'):
        check_separation(model, {**batch, "attention_mask": torch.ones_like(batch["input_ids"])})


def test_seq_idx_is_advised_to_a_model_that_reads_it():
    def convolve(_, x, batch):
        numbers = batch.get("seq_idx", torch.zeros(x.shape[:2]))
        return x + x.roll(1, 1) * (numbers.roll(1, 1) == numbers)[..., None]

    with pytest.raises(ValueError, match=f"{LEAK}Own: .*seq_idx=True$"):
        check_separation(Own(convolve), batch_of())
    check_separation(Own(convolve), batch_of(seq_idx=True))
    check_separation(Own(convolve), batch_of(ROWS[:1], seq_idx=True))


def mixing(source, target):
    matrix = torch.eye(16)
    matrix[target, source] = 1
    return Own(lambda _, x, batch: (matrix @ x.flatten(0, 1)).view_as(x))


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [(4, 5, "boundaries"), (12, 11, "boundaries"), (7, 6, "boundaries"), (0, 8, "rows"), (8, 0, "rows")],
    ids=["forwards", "backwards", "from the tail", "from the row above", "from the row below"],
)
def test_one_leaking_cell_is_found(source, target, cause):
    with pytest.raises(ValueError, match=f"{LEAK}Own: .*{cause}"):
        check_separation(mixing(source, target), batch_of())


@pytest.mark.parametrize(("source", "target"), [(0, 4), (6, 7)], ids=["within an example", "into the tail"])
def test_what_changes_no_other_example_is_no_leak(source, target):
    check_separation(mixing(source, target), batch_of())


def test_a_leak_that_half_precision_rounds_away_is_found():
    model, batch = Own(lambda _, x, batch: x + x.roll(1, 1) * 1e-5 * 1e-4).half(), batch_of()
    assert torch.equal(model(**batch), model.table(batch["input_ids"]))
    with pytest.raises(ValueError, match=LEAK):
        check_separation(model, batch)


def test_an_overflow_is_no_leak():
    check_separation(Own(lambda _, x, batch: within_examples(x, batch) * 1000).half(), batch_of())


def test_the_gradient_of_a_routers_own_loss_is_no_leak():
    def routed(self, x, batch):
        if self.training:
            x.register_hook(lambda gradient: gradient + 1)
        return self.mix(x, batch)

    check_separation(Own(routed, mix=within_examples), batch_of())
    with pytest.raises(ValueError, match=LEAK):
        check_separation(Own(routed, mix=lambda x, _: x.cumsum(1)), batch_of())


def test_a_branch_that_starts_at_zero_is_opened_unless_it_is_frozen():
    gated = Own(lambda self, x, _: x + self.gate.tanh() * x.cumsum(1), gate=nn.Parameter(torch.zeros(())))
    identity = Own(lambda self, x, _: self.conv(x.mT).mT, conv=nn.Conv1d(4, 4, 3, padding=1))
    nn.init.dirac_(identity.conv.weight)
    for model in (gated, identity):
        weights = tiny_models.weights(model)
        with pytest.raises(ValueError, match=LEAK):
            check_separation(model, batch_of())
        assert torch.equal(tiny_models.weights(model), weights)
        check_separation(model.requires_grad_(False), batch_of())


@pytest.mark.parametrize("rows", [ROWS[:1], [list(range(5, 13))] * 2, [[7] * 8], [[]]], ids=str)
def test_a_batch_without_neighbours_is_cut(rows):
    check_separation(untrained("llama"), causal_batch(rows))
    with pytest.raises(ValueError, match=f"{LEAK}.*cut in two"):
        check_separation(untrained("lfm2"), causal_batch(rows))


def test_a_model_that_takes_only_one_row_is_refused_before_training(tmp_path):
    def one_row(_, inputs):
        if len(inputs[0]) > 1:
            raise RuntimeError("one row only")

    model, data = runs.task("llama", "CausalLM")
    model.model.norm.register_forward_pre_hook(one_row)
    with pytest.raises(ValueError, match=r'shape \[2, 16\].*one row only.*use layout="flat"'):
        runs.trainer(tmp_path, model, data, {"layout": "packed", "max_length": 16, "batch_size": 2}).train()
    check_separation(model, causal_batch(layout="flat"))


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_the_trainer_refuses_an_untrained_hybrid(tmp_path, dtype):
    with pytest.raises(ValueError, match=f"{LEAK}Lfm2ForCausalLM"):
        runs.trainer(tmp_path, untrained("lfm2").to(dtype), {"input_ids": ROWS}, PACKED).train()


def test_the_trainer_takes_a_first_batch_of_one_cell(tmp_path):
    options = {"layout": "flat", "batch_size": 1, "shuffle": False}
    data = {"input_ids": [[5], *ROWS]}
    assert runs.trainer(tmp_path, untrained("llama"), data, options).train().training_loss > 0
    with pytest.raises(ValueError, match=LEAK):
        runs.trainer(tmp_path, untrained("lfm2"), data, options).train()


def test_the_trainer_compares_logits_where_gradients_show_nothing(tmp_path, caplog):
    def run(change):
        model, data = runs.task("llama", "CausalLM")
        model.model.norm.register_forward_hook(lambda module, inputs, states: change(states).detach())
        return runs.trainer(tmp_path, model, data, {"layout": "flat"}).train()

    assert run(lambda states: states).training_loss > 0
    assert "can miss a small leak" in caplog.text
    with pytest.raises(ValueError, match="other results than for an example alone"):
        run(lambda states: states.cumsum(1))


def test_a_padded_batch_passes_without_a_pass():
    check_separation(Own(lambda *_: pytest.fail("the model ran")), batch_of(layout="padded"))


def test_a_forward_of_ones_own():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.lstm = nn.Embedding(40, 4), nn.LSTM(4, 4)

        def forward(self, ids, bounds=None):
            if bounds is None:
                return self.lstm(self.table(ids.T))[0].transpose(0, 1)
            parts = self.table(ids.flatten()).tensor_split(bounds[1:-1].long())
            return torch.cat([self.lstm(part)[0] for part in parts])

    check_separation(Recurrent(), batch_of(), lambda model, b: model(b["input_ids"], b["cu_seq_lens_q"]))
    with pytest.raises(ValueError, match=LEAK):
        check_separation(Recurrent(), batch_of(), lambda model, b: model(b["input_ids"]))
    with pytest.raises(ValueError, match=r"TypeError.*give forward="):
        check_separation(Recurrent(), batch_of())


@pytest.mark.parametrize(
    ("model", "batch", "cause"),
    [
        (Own(lambda _, x, batch: x.sum()), batch_of(), r"returns nothing of shape \[2, 8, ...\]"),
        (Own(lambda _, x, batch: x * torch.nan), batch_of(), "NaN"),
        (Own(lambda _, x, batch: x.cumsum(1).detach()), batch_of(), "passes no gradient"),
        (Own(lambda _, x, batch: x, table=nn.Identity()), batch_of(), "in no nn.Embedding"),
        (Own(None), batch_of([[5]], layout="flat"), "larger batch"),
        (Own(None), {"input_ids": batch_of()["input_ids"]}, "whole batch"),
        (Own(None), batch_of(ROWS[:1]) | {"attention_mask": torch.zeros(1, 1, 8, 8)}, "another batch"),
    ],
)
def test_what_cannot_be_tested_does_not_pass(model, batch, cause):
    with pytest.raises(ValueError, match=f"^snugbatch: .*{cause}"):
        check_separation(model, batch)


def with_lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]))


def checkpointed(model, reentrant):
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return model.train()


@pytest.mark.parametrize(
    "prepare",
    [
        with_lora,
        lambda model: model.requires_grad_(False),
        lambda model: checkpointed(model, reentrant=True),
        lambda model: checkpointed(model, reentrant=False),
        lambda model: with_lora(checkpointed(model, reentrant=True)),
    ],
    ids=["lora", "frozen", "reentrant", "not reentrant", "reentrant lora"],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_verdict_is_the_same_however_a_model_is_run(prepare, mode):
    right, wrong = prepare(untrained("llama")), prepare(untrained("lfm2"))
    with mode():
        check_separation(right, causal_batch())
        with pytest.raises(ValueError, match=f"{LEAK}Lfm2ForCausalLM"):
            check_separation(wrong, causal_batch())
    assert all(each.grad is None for each in right.parameters())


def test_a_compiled_model_is_not_compiled_again():
    counter, batch = CompileCounter(), batch_of()
    model = torch.compile(Own(lambda _, x, batch: x.cumsum(1)), backend=counter, fullgraph=True)
    model(**batch)
    with pytest.raises(ValueError, match=f"{LEAK}Own"):
        check_separation(model, batch)
    model(**batch)
    assert counter.frame_count == 1


def stateful(leaks=False):
    """Has batch statistics, dropout, a reentrant checkpoint and counters, and writes to its input."""

    def layers(self, x, batch):
        self.calls += 1
        self.tokens += batch["position_ids"].add_(1).numel()
        x = self.norm(x.mT).mT + torch.rand_like(x)
        x = checkpoint(self.linear, self.dropout(x), use_reentrant=True)
        return x.cumsum(1) if leaks else within_examples(x, batch)

    torch.manual_seed(0)
    model = Own(layers, norm=nn.BatchNorm1d(4), dropout=nn.Dropout(), linear=nn.Linear(4, 4), calls=0)
    model.register_buffer("tokens", torch.tensor(0))
    model.table.eval()
    model.norm.weight.requires_grad_(False)
    return model


@pytest.mark.parametrize("leaks", [False, True])
def test_nothing_is_left_changed(leaks):
    model, batch = stateful(leaks), batch_of()
    model(**batch_of()).sum().backward()
    model.linear.weight.register_post_accumulate_grad_hook(lambda _: pytest.fail("an optimizer would step"))

    def state():
        tensors = [batch["position_ids"], torch.get_rng_state(), *model.state_dict().values()]
        tensors += [each.grad for each in model.parameters() if each.requires_grad]
        parameters = [(id(each), each.requires_grad, each._version) for each in model.parameters()]
        parts = [(each.training, dict(each._forward_hooks)) for each in model.modules()]
        return [each.tolist() for each in tensors], parameters, parts, model.calls

    before = state()
    if leaks:
        with pytest.raises(ValueError, match=LEAK):
            check_separation(model, batch)
    else:
        check_separation(model, batch)
    assert state() == before


def test_a_first_forward_pass_sets_nothing_up_twice():
    """transformers adds the hooks that collect router logits when it first runs."""
    model, batch = untrained("mixtral").eval(), causal_batch()
    expected = copy.deepcopy(model)(**batch)
    check_separation(model, batch)
    torch.testing.assert_close(model(**batch).router_logits, expected.router_logits, rtol=0, atol=0)


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def fully_sharded(model):
    mesh = dist.init_device_mesh("cpu", (1,))
    for part in (*model.model.layers, model):
        dist.fsdp.fully_shard(part, mesh=mesh)
    return model


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.parallel.DistributedDataParallel,
        lambda model: nn.parallel.DistributedDataParallel(model, find_unused_parameters=True),
        lambda model: nn.parallel.DistributedDataParallel(checkpointed(model, True), static_graph=True),
        fully_sharded,
    ],
    ids=["ddp", "unused parameters", "static graph", "fsdp"],
)
def test_distributed_steps_give_the_same_gradients_after_a_check(wrap):
    reference, model, batch = untrained("llama"), wrap(untrained("llama")), causal_batch()
    for _ in range(2):
        check_separation(model, batch)
        model(**batch).loss.backward()
        reference(**batch).loss.backward()
    for found, expected in zip(model.parameters(), reference.parameters(), strict=True):
        gradient = found.grad.full_tensor() if wrap is fully_sharded else found.grad
        torch.testing.assert_close(gradient, expected.grad)
    with pytest.raises(ValueError, match=LEAK):
        check_separation(wrap(untrained("lfm2")), batch)
