"""In one process: launchers' variables, Lightning, a DataLoader and the docs' snippets."""

import copy
import json
import pickle
import random
from unittest import mock

import datasets
import lightning
import pytest
import tiny_models
import torch
import trainer_runs as runs
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import snugbatch

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

ROWS = tiny_models.rows(12)
LENGTHS = [len(row) for row in ROWS]


def make_loader(**options):
    return snugbatch.Loader(snugbatch.Corpus(ROWS), batch_size=3, **options)


def make_sampler(**options):
    return snugbatch.BatchSampler(LENGTHS, batch_size=3, **options)


def numbers(batch):
    return batch if isinstance(batch, list) else getattr(batch, "example_ids", batch).tolist()


def one_pass(batches):
    return [numbers(batch) for batch in batches]


@pytest.mark.parametrize("make", [make_loader, make_sampler])
@pytest.mark.parametrize("variable", ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def test_an_unknown_rank_never_takes_the_whole_epoch(monkeypatch, make, variable):
    monkeypatch.setenv(variable, "2")
    batches = make()
    for use in (len, one_pass):
        with pytest.raises(RuntimeError, match=f"{variable} is 2"):
            use(batches)
    assert len(make(world_size=1)) == 4


@pytest.mark.parametrize("make", [make_loader, make_sampler])
def test_launcher_variables_give_the_share_also_to_a_copy_made_before(monkeypatch, make):
    early = make()
    pickled = pickle.dumps(early)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    expected = one_pass(make(rank=1, world_size=2))
    assert one_pass(make()) == one_pass(early) == one_pass(pickle.loads(pickled)) == expected


@pytest.mark.parametrize("options", [{"layout": "packed"}, {"overlong": "split"}])
def test_a_sampler_names_the_loader_before_it_looks_at_lengths(options):
    with pytest.raises(ValueError, match="use a Loader"):
        snugbatch.BatchSampler([9, 1], max_tokens=2, max_length=4, **options)


def test_a_sampler_asks_for_the_lengths_of_a_corpus():
    with pytest.raises(TypeError, match=r"corpus\.lengths\(\)"):
        snugbatch.BatchSampler(snugbatch.Corpus(ROWS), batch_size=2)


def test_a_sampler_refuses_exactly_where_a_loader_has_fillers():
    draw, outcomes = random.Random(0), set()
    for seed in range(100):
        rows = tiny_models.rows(draw.randint(1, 12), seed)
        world_size = draw.randint(2, 4)
        options = {"max_tokens": draw.randint(12, 30), "world_size": world_size, "drop_last": seed % 5 == 0}
        loaders = [
            snugbatch.Loader(snugbatch.Corpus(rows), rank=rank, **options) for rank in range(world_size)
        ]
        outcomes.add(fillers := any(batch.num_examples == 0 for loader in loaders for batch in loader))
        if fillers:
            with pytest.raises(ValueError, match="cannot fill"):
                snugbatch.BatchSampler(map(len, rows), rank=0, **options)
        else:
            assert all(snugbatch.BatchSampler(map(len, rows), rank=0, **options))
    assert outcomes == {True, False}


def test_a_data_loader_with_a_worker_goes_through_the_epochs():
    dataset = [{"input_ids": row, "label": number} for number, row in enumerate(ROWS)]
    collator = transformers.DataCollatorWithPadding(tiny_models.tokenizer())
    loader = runs.snippet("Your own DataLoader", dataset=dataset, collator=collator, max_tokens=30)["loader"]
    twin = snugbatch.Loader(snugbatch.Corpus(ROWS), max_tokens=30)
    for _ in range(2):
        assert [batch["labels"].tolist() for batch in loader] == one_pass(twin)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(numbers(batch))
        return self.weight * 2

    def validation_step(self, batch):
        self.validated += numbers(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(*loaders, checkpoint=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = "callbacks" in settings
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, enable_checkpointing=saves, **quiet, **settings
    )
    trainer.fit(module := Recorder(), *loaders, ckpt_path=checkpoint)
    return module


@pytest.mark.parametrize("make", [make_loader, lambda: DataLoader(range(12), batch_sampler=make_sampler())])
def test_lightning_starts_a_new_epoch_after_a_broken_pass(make):
    module = fit(make(), make_loader(shuffle=False), limit_train_batches=2, num_sanity_val_steps=1)
    twin = make_loader()
    assert module.trained == [batch for _ in range(3) for batch in one_pass(twin)[:2]]
    assert sorted(module.validated[3:]) == sorted(3 * list(range(12)))


def make_mix():
    """Its first epoch has 2 batches, and the others 8."""
    sources = {"long": snugbatch.Corpus([[1] * 8] * 4), "short": snugbatch.Corpus([[1] * 2] * 8)}
    loader = snugbatch.Loader(
        snugbatch.concat(sources), weights={"long": 1, "short": 0}, epoch_size=32, batch_size=2
    )
    loader.set_weights({"long": 0, "short": 1}, epoch=1)
    return loader


def test_lightning_follows_a_mix_whose_length_changes_only_if_it_reloads():
    with pytest.raises(ValueError, match=r"8 batches long, but Lightning counts on 2; .*reload_dataloaders"):
        fit(make_mix(), make_loader())
    twin = make_mix()
    trained = fit(make_mix(), make_loader(), reload_dataloaders_every_n_epochs=1).trained
    assert trained == [batch for _ in range(3) for batch in one_pass(twin)]


class MixModule(lightning.LightningDataModule):
    def train_dataloader(self):
        loader = make_mix()
        loader.set_epoch(self.trainer.current_epoch)
        return loader

    def val_dataloader(self):
        return make_loader()


def test_lightning_resumes_a_changed_mix_whole_or_is_stopped(tmp_path):
    reload = {"reload_dataloaders_every_n_epochs": 1}
    savers = [
        ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
    ]
    unbroken, twin = fit(MixModule(), callbacks=savers, **reload).trained, make_mix()
    assert unbroken == [batch for _ in range(3) for batch in one_pass(twin)]
    for name, step in {"epoch=0": 2, "epoch=1": 10, **{f"step={n}": n for n in (1, 3, 9, 10, 11)}}.items():
        resumed = fit(MixModule(), checkpoint=tmp_path / f"{name}.ckpt", **reload)
        assert resumed.trained == unbroken[step:], name
    with pytest.raises(ValueError, match="Lightning would leave out 2 batches"):
        fit(MixModule(), checkpoint=tmp_path / "step=2.ckpt", **reload)
    with pytest.raises(ValueError, match=r"counts on 2; .*set_epoch\(self.current_epoch\)"):
        fit(make_mix(), make_loader(), checkpoint=tmp_path / "step=3.ckpt", **reload)


@pytest.mark.parametrize("limit", [3, 4])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["step", "epoch"])
def test_lightning_resumes_from_any_checkpoint(tmp_path, when, limit):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    unbroken = fit(make_loader(), make_loader(), limit_train_batches=limit, callbacks=[saver]).trained
    for step in range(1, 2 * limit) if "every_n_train_steps" in when else [limit]:
        checkpoint = tmp_path / f"step={step}.ckpt"
        resumed = fit(make_loader(), make_loader(), limit_train_batches=limit, checkpoint=checkpoint)
        assert resumed.trained == unbroken[step:], step


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_lightning_resumes_from_a_checkpoint_of_a_release(tmp_path, release):
    """Lightning's own entries are made anew. Release 0.1 had no others."""
    stored = runs.ROOT / "tests/stored/1"

    def make():
        return snugbatch.Loader(snugbatch.load(stored / "corpus"), max_tokens=96, seed=7)

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    unbroken = fit(make(), make_loader(), callbacks=[saver]).trained
    checkpoint = torch.load(path := tmp_path / "step=6.ckpt")
    entry = json.loads((stored / "lightning.json").read_text())
    assert checkpoint.pop("snugbatch_loaders") == entry["snugbatch_loaders"]
    if release == "0.2":
        checkpoint |= entry
        del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]  # Only our entry then has it.
    torch.save(checkpoint, path)
    assert fit(make(), make_loader(), checkpoint=path).trained == unbroken[6:]


@pytest.mark.parametrize(
    ("family", "head", "objective"),
    [("t5", "Seq2SeqLM", snugbatch.Seq2Seq()), ("bert", "QuestionAnswering", None)],
)
def test_the_plain_loop_of_the_docs(family, head, objective):
    model, data = runs.task(family, head)
    reference, corpus = copy.deepcopy(model), snugbatch.Corpus(data)
    optimizer = torch.optim.SGD(model.parameters(), lr=runs.RATE)
    options = {"max_tokens": 50, "pad_id": tiny_models.PAD, "objective": objective}
    runs.snippet("A plain loop", model=model, optimizer=optimizer, corpus=corpus, epochs=1, **options)
    steps = runs.steps_of(snugbatch.Loader(corpus, accumulation=2, **options), 1)
    tiny_models.descend(reference, data, steps, runs.RATE)
    runs.assert_same_weights(model, reference)


def test_the_accelerate_loop_of_the_docs_runs_only_the_epochs_left():
    accelerator = mock.MagicMock(device="cpu", num_processes=1, prepare=lambda *parts: parts)
    accelerator.register_for_checkpointing = lambda loader: loader.set_epoch(2)  # As `load_state` would.
    model, data = runs.task("bert", "SequenceClassification")
    names = {"corpus": snugbatch.Corpus(data), "max_tokens": 1000, "pad_id": tiny_models.PAD, "epochs": 3}
    accelerate = mock.Mock(Accelerator=lambda **_: accelerator)
    optimizer = torch.optim.SGD(model.parameters())
    runs.snippet("Accelerate", accelerate=accelerate, model=model, optimizer=optimizer, **names)
    assert accelerator.backward.call_count == 1


def test_the_trainer_of_the_docs(tmp_path):
    model, data = runs.task("bert", "SequenceClassification")
    dataset, reference = datasets.Dataset.from_dict(data), copy.deepcopy(model)
    names = {"args": runs.arguments(tmp_path), "tokenizer": tiny_models.tokenizer(), "max_tokens": 1000}
    runs.snippet("transformers' Trainer", model=model, train=dataset, dev=dataset, **names)
    tiny_models.descend(reference, data, [range(17)] * 2, runs.RATE)
    runs.assert_same_weights(model, reference)
