"""Everything that needs two processes, in one launch: `python two_ranks.py FOLDER`.

The ranks are forked after the slow imports, and talk over loopback. A scenario that passes leaves a file.
"""

import copy
import os
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import pytest
import test_rollouts as ppo
import test_trainer_speech as speech
import tiny_models
import torch
import torch.distributed as dist
import trainer_runs as runs
import transformers
import whole_steps
from torch.utils.data import DataLoader

import snugbatch

COUNT = 17
ENCODER, DECODER = ("bert", "TokenClassification"), ("gpt2", "CausalLM")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def from_all_ranks(item):
    items = [None, None]
    dist.all_gather_object(items, item)
    return items


def joined(steps):
    """Each step's examples over both ranks."""
    return [first + second for first, second in zip(*from_all_ranks(steps), strict=True)]


def assert_epochs(steps, epochs, count=COUNT):
    seen = [each for step in steps for each in step]
    found = [sorted(seen[start : start + count]) for start in range(0, len(seen), count)]
    assert found == epochs * [list(range(count))]


def assert_like_one_process(model, reference, data, own_steps):
    steps = joined(own_steps)
    assert_epochs(steps, 2, len(data["input_ids"]))
    losses = tiny_models.descend(reference, data, steps, runs.RATE)
    runs.assert_same_weights(model, reference)
    return losses


def twin_steps(data, **options):
    """Of a loader like those of the docs: three batches a rank, so that each epoch ends in a short step."""
    loader = snugbatch.Loader(snugbatch.Corpus(data), accumulation=2, **options)
    assert len(loader) == 3
    return runs.steps_of(loader, 2)


def plain_loop(folder):
    # Five examples with a budget that fits one leave a rank with a filler.
    for kind, count, max_tokens in [
        (ENCODER, COUNT, 32),
        (DECODER, COUNT, 32),
        (ENCODER, 5, 6),
        (DECODER, 5, 6),
    ]:
        model, data = runs.task(*kind, count)
        if count == 5:
            data = {
                name: [(row * 3)[-4 - n % 3 :] for n, row in enumerate(rows)] for name, rows in data.items()
            }
        reference = copy.deepcopy(model)
        runs.snippet(
            "A plain loop",
            model=torch.nn.parallel.DistributedDataParallel(model),
            optimizer=torch.optim.SGD(model.parameters(), lr=runs.RATE),
            corpus=snugbatch.Corpus(data),
            objective=snugbatch.CausalLM() if kind == DECODER else None,
            max_tokens=max_tokens,
            pad_id=tiny_models.PAD,
            epochs=2,
        )
        assert_like_one_process(model, reference, data, twin_steps(data, max_tokens=max_tokens))


def trainer_gradients(folder):
    for kind, count, options in [
        (ENCODER, COUNT, {"max_tokens": 32}),
        (DECODER, COUNT, {"layout": "packed", "max_length": 16, "batch_size": 2}),
        (("t5", "Seq2SeqLM"), 5, {"batch_size": 1}),
        (("bert", "Regression"), 5, {"batch_size": 1}),
        (("bert", "QuestionAnswering"), 7, {"batch_size": 2}),
    ]:
        model, data = runs.task(*kind, count)
        reference = copy.deepcopy(model)
        trainer = runs.trainer(folder, model, data, options, settings={"logging_steps": 3})
        result = trainer.train()
        losses = assert_like_one_process(model, reference, data, trainer.steps)
        assert trainer.state.global_step == trainer.state.max_steps == len(losses)
        means = [sum(losses[end - 3 : end]) / 3 for end in range(3, len(losses) + 1, 3)]
        assert trainer.losses() == pytest.approx(means, rel=1e-3)
        assert result.training_loss == pytest.approx(sum(losses) / len(losses), rel=1e-3)


def trainer_evaluation(folder):
    for kind, count, options in [
        (("bert", "SequenceClassification"), 5, {"batch_size": 1}),
        (ENCODER, COUNT, {"max_tokens": 32}),
        (("t5", "Seq2SeqLM"), 7, {"fixed_shapes": True}),
    ]:
        model, data = runs.task(*kind, count)
        trainer = runs.trainer(folder, model, data, options)
        runs.assert_predicts(model, data, trainer.predict(trainer.eval_dataset))


def trainer_split_evaluation(folder):
    for max_tokens in (8, 12, 24, 1000):
        runs.assert_parts_are_in_order(folder, {"max_tokens": max_tokens})


def trainer_speech(folder):
    # Three examples, one to a batch, leave a rank with a filler.
    for family, settings in [("wav2vec2", {}), ("wav2vec2", speech.MEAN), ("speech_to_text", {})]:
        model, data = speech.task(family, count=3, **settings)
        reference = copy.deepcopy(model)
        trainer = runs.trainer(folder, model, data, {"batch_size": 1})
        trainer.train()
        speech.descend(reference, data, [[[each] for each in step] for step in joined(trainer.steps)])
        runs.assert_same_weights(model, reference)
        assert len(trainer.predict(trainer.eval_dataset).label_ids) == 3


def every_trainer(folder):
    for name in whole_steps.CASES:
        whole_steps.assert_same_step(folder, name, torch.load(folder / f"{name}.pt"))
    # Three examples, one to a batch, leave a rank with a filler.
    for name in whole_steps.WITH_FILLERS:
        expected = torch.load(folder / f"{name} of 3.pt")
        whole_steps.assert_same_step(folder, name, expected, count=3, options={"batch_size": 1})


def sharded_model(folder):
    for name in ("own collator", "reward"):
        kind, model, *rest = whole_steps.CASES[name](whole_steps.COUNT)
        model.save_pretrained(folder / name)
        dist.barrier()
        config = transformers.distributed.DistributedConfig(fsdp_size=2)
        model = type(model).from_pretrained(folder / name, distributed_config=config)
        assert isinstance(model, torch.distributed.fsdp.FSDPModule)
        options = {"max_tokens": 72}
        trainer = whole_steps.build(folder, (kind, model, *rest), options, gradient_accumulation_steps=12)
        whole_steps.assert_close(whole_steps.step(trainer), torch.load(folder / f"{name}.pt"))


def resumable(folder, **settings):
    model, data = runs.task(*ENCODER, hidden_dropout_prob=0.3)
    return runs.trainer(folder, model, data, settings={"per_device_train_batch_size": 2} | settings)


def trainer_resume(folder):
    unbroken = resumable(folder / "two", save_strategy="steps", save_steps=1)
    unbroken.train()
    dist.barrier()
    resumed = resumable(folder)
    resumed.train(str(folder / "two/checkpoint-4"))
    assert resumed.steps == unbroken.steps[4:]
    assert torch.equal(tiny_models.weights(resumed.model), tiny_models.weights(unbroken.model))


def trainer_resume_from_one_rank(folder):
    earlier = torch.load(folder / "one/steps.pt")
    trainer = resumable(folder)
    trainer.train(str(folder / f"one/checkpoint-{len(earlier)}"))
    assert_epochs(earlier + joined(trainer.steps), 2)
    assert trainer.state.global_step == trainer.state.max_steps


def accelerate_loop(folder):
    model, data = runs.task("bert", "SequenceClassification")
    reference = copy.deepcopy(model)
    names = {"corpus": snugbatch.Corpus(data), "max_tokens": 32, "pad_id": tiny_models.PAD, "epochs": 2}
    optimizer = torch.optim.SGD(model.parameters(), lr=runs.RATE)
    names = runs.snippet("Accelerate", accelerate=accelerate, model=model, optimizer=optimizer, **names)
    steps = joined(twin_steps(data, max_tokens=32))
    for number, step in enumerate(steps):
        tiny_models.descend(reference, data, [step], runs.RATE * (1 - number / len(steps)))
    runs.assert_same_weights(model, reference)

    loader, accelerator = names["loader"], names["accelerator"]
    accelerator.save_state(folder / "accelerate")
    dist.barrier()
    expected = [reference(torch.tensor([row])).logits.argmax().item() for row in data["input_ids"]]
    assert (
        runs.snippet("Accelerate", 1, model=model, loader=loader, accelerator=accelerator)["predictions"]
        == expected
    )
    accelerator.load_state(folder / "accelerate", map_location="cpu")
    assert loader.epoch == 2


def accelerate_batch_sampler(folder):
    lengths = [len(row) for row in tiny_models.rows(COUNT)]

    def data_loader(workers=0, **options):
        sampler = snugbatch.BatchSampler(lengths, max_tokens=32, **options)
        return DataLoader(range(COUNT), batch_sampler=sampler, num_workers=workers)

    twin = snugbatch.BatchSampler(lengths, max_tokens=32)
    epochs = [list(twin) for _ in range(3)]
    assert_epochs(joined(epochs[0]), 1)
    accelerator = accelerate.Accelerator()
    for workers in (0, 1):
        loader = accelerator.prepare(data_loader(workers))
        assert len(loader) == len(twin)
        assert [[batch.tolist() for batch in loader] for _ in range(2)] == epochs[:2]
    loader.set_epoch(0)
    assert [batch.tolist() for batch in loader] == epochs[0]
    assert [batch.tolist() for batch in accelerator.skip_first_batches(loader, 1)] == epochs[1][1:]
    with pytest.raises(RuntimeError, match="Accelerate shards it as rank"):
        list(accelerator.prepare(data_loader(rank=2, world_size=3)))
    dispatching = accelerate.data_loader.prepare_data_loader(
        data_loader(), torch.device("cpu"), put_on_device=True, dispatch_batches=True
    )
    with pytest.raises(RuntimeError, match="dispatch_batches"):
        len(dispatching)


def causal_example(folder):
    with mock.patch.object(dist, "init_process_group"), mock.patch.object(dist, "destroy_process_group"):
        sizes = ("--max-length", 16, "--batch-size", 2, "--accumulation", 1, "--max-steps", 2)
        runs.example(
            "finetune_causal.py", folder / "gpt2", folder / "texts", *sizes, "--output", folder / "tuned"
        )
    dist.barrier()
    before, after = (
        transformers.AutoModelForCausalLM.from_pretrained(folder / name) for name in ("gpt2", "tuned")
    )
    data = tiny_models.columns("CausalLM", COUNT)
    assert tiny_models.mean_loss(after, data, range(COUNT)) < tiny_models.mean_loss(
        before, data, range(COUNT)
    )


# As in Lightning's main process, which starts the others only in `fit`.
EARLY_DATA = tiny_models.columns(ENCODER[1], COUNT)
EARLY_LOADER = snugbatch.Loader(snugbatch.Corpus(EARLY_DATA), max_tokens=32, accumulation=2)


def lightning_fit(folder):
    model, _ = runs.task(*ENCODER)
    reference = copy.deepcopy(model)
    module = runs.snippet("Lightning", lightning=lightning, learning_rate=runs.RATE)["Module"](model)
    trainer = lightning.Trainer(strategy="ddp", devices=2, max_epochs=2, accumulate_grad_batches=2, **QUIET)
    trainer.fit(module, EARLY_LOADER)
    assert_like_one_process(model, reference, EARLY_DATA, twin_steps(EARLY_DATA, max_tokens=32))


def lightning_batch_sampler(folder):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.steps = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.steps.append(batch.tolist())
            return self.weight * 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    loader = DataLoader(range(COUNT), batch_sampler=snugbatch.BatchSampler(range(1, COUNT + 1), batch_size=4))
    with pytest.raises(TypeError, match="use_distributed_sampler=False"):
        lightning.Trainer(strategy="ddp", devices=2, max_epochs=2, **QUIET).fit(Module(), loader)
    trainer = lightning.Trainer(
        strategy="ddp", devices=2, max_epochs=2, use_distributed_sampler=False, **QUIET
    )
    trainer.fit(module := Module(), loader)
    assert_epochs(joined(module.steps), 2)


def ranks_that_differ(folder):
    rank, rows = dist.get_rank(), tiny_models.rows(COUNT)
    corpus = snugbatch.Corpus(rows)
    ahead = snugbatch.Loader(corpus, batch_size=2)
    snugbatch.check_ranks(ahead)
    for _ in range(1 + rank):
        ahead.next()
    wrong = {
        "seed is 7 on process 0 but 8 on process 1": snugbatch.Loader(corpus, batch_size=2, seed=7 + rank),
        "column input_ids": snugbatch.Loader(snugbatch.Corpus(rows[::-1] if rank else rows), batch_size=2),
        "2 of the 2 processes have rank 0": snugbatch.Loader(corpus, batch_size=2, rank=0, world_size=2),
        "batches taken in the epoch": ahead,
        "checksum": snugbatch.BatchSampler([3, 4, 5, 6 + rank], batch_size=1),
    }
    for cause, loader in wrong.items():
        with pytest.raises(ValueError, match=cause):
            snugbatch.check_ranks(loader)
    trainer = runs.trainer(folder / "differ", *runs.task(*DECODER, COUNT + rank))
    for use in (trainer.train, trainer.evaluate):
        with pytest.raises(
            ValueError, match=f"examples is {COUNT} on process 0 but {COUNT + 1} on process 1"
        ):
            use()


def ranks_agree_on_micro_batches(folder):
    rank, world = dist.get_rank(), dist.group.WORLD
    shares = [[[5] * 4] * 7, [[6] * 2, [7] * 3]]
    for rows, options, sizes, counts in [
        (shares[rank], {}, [[2, 2, 2, 1], [1, 1, 0, 0]], (9, 9)),
        (shares[rank], {"min_batches": 7 * rank}, [[1] * 7, [1, 1] + [0] * 5], (9, 9)),
        ([] if rank else shares[0], {"objective": snugbatch.CausalLM()}, [[2, 2, 2, 1], [0] * 4], (21, 7)),
        ([], {}, [[], []], (0, 0)),
    ]:
        collectives = world._get_sequence_number_for_group()
        parts = snugbatch.micro_batches(rows, max_tokens=8, group=world, **options)
        assert [batch.num_examples for batch in parts] == sizes[rank]
        assert {(each.labels_in_step, each.examples_in_step) for each in (parts, *parts)} == {counts}
        assert parts.restore_examples(batch.lengths for batch in parts).tolist() == list(map(len, rows))
        assert world._get_sequence_number_for_group() == collectives + 1
    for group in (None, dist.new_subgroups(1)[0]):
        alone = snugbatch.micro_batches(shares[rank], max_tokens=8, group=group)
        assert (len(alone), alone.examples_in_step) == [(4, 7), (1, 2)][rank]


def one_ranks_bad_data_raises_on_both(folder):
    holed = {"input_ids": torch.full((1, 3), 5), "attention_mask": torch.tensor([[1, 0, 1]])}
    for culprit, data, kind, words in [
        (0, [[5] * 9], ValueError, "has 9 tokens but max_tokens is 8"),
        (1, holed, ValueError, "has a hole"),
        (1, None, TypeError, "not from a NoneType"),
    ]:
        if dist.get_rank() != culprit:
            data, kind, words = [[5]], RuntimeError, f"micro_batches failed on rank {culprit} of the group"
        with pytest.raises(kind, match=words):
            snugbatch.micro_batches(data, max_tokens=8, group=dist.group.WORLD)
    assert snugbatch.micro_batches([[5]], group=dist.group.WORLD).examples_in_step == 2


def assert_ppo_like_one_process(way, cut):
    model = ppo.policy()
    data = ppo.rollouts(model, 11)
    expected = ppo.whole_step(model, data)
    own = {name: tensor.tensor_split([cut])[dist.get_rank()] for name, tensor in data.items()}
    model = torch.nn.parallel.DistributedDataParallel(model)
    for layout in ("padded", "flat"):
        parts = ppo.parts_of(own, layout=layout, group=dist.group.WORLD)
        loss, gradients = way(model, parts, own, ranks=2)
        assert from_all_ranks(len(parts)) == [len(parts)] * 2
        ppo.assert_same_step((sum(from_all_ranks(loss)), gradients), expected)


def ppo_with_unequal_shares(folder):
    for way in ppo.WAYS:
        for cut in (1, 7):
            assert_ppo_like_one_process(way, cut)


def ppo_in_each_part_with_an_idle_rank(folder):
    assert_ppo_like_one_process(ppo.loss_in_each_part, 0)


def ppo_on_the_restored_with_an_idle_rank(folder):
    assert_ppo_like_one_process(ppo.loss_on_the_restored, 11)


SCENARIOS = [
    ranks_that_differ,
    plain_loop,
    trainer_gradients,
    trainer_evaluation,
    trainer_split_evaluation,
    trainer_speech,
    every_trainer,
    sharded_model,
    trainer_resume,
    trainer_resume_from_one_rank,
    accelerate_loop,
    accelerate_batch_sampler,
    causal_example,
    lightning_fit,
    lightning_batch_sampler,
    ranks_agree_on_micro_batches,
    one_ranks_bad_data_raises_on_both,
    ppo_with_unequal_shares,
    ppo_in_each_part_with_an_idle_rank,
    ppo_on_the_restored_with_an_idle_rank,
]
if not hasattr(transformers.PreTrainedModel, "is_distributed_loading_by_transformers"):
    SCENARIOS.remove(sharded_model)  # Older versions use FSDP only through Accelerate, which needs GPUs.


def run_rank(rank, folder):
    ranks = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ.update(ranks, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", ACCELERATE_USE_CPU="true")
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    for scenario in SCENARIOS:
        scenario(folder)
        (folder / f"{scenario.__name__}.{rank}").touch()
    dist.destroy_process_group()


if __name__ == "__main__":
    for family, head in (ENCODER, DECODER, ("t5", "Seq2SeqLM"), ("llama", "CausalLM")):
        tiny_models.model(family, head)  # Their modules are imported lazily.
    torch.multiprocessing.start_processes(run_rank, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
