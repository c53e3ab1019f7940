"""Where a loader stands, as Python and Lightning see it. The rules are tested in C++."""

import pickle

import accelerate
import lightning
import pytest
import pytorch_lightning
import torch
from examples_at_random import epoch, plain, random_rows
from lightning.pytorch.callbacks import ModelCheckpoint

import snugbatch
from snugbatch import Corpus, Loader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")

CORPUS = Corpus(random_rows(20))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def test_steps_go_through_the_epochs_and_end_a_pass():
    by_passes, by_steps = Loader(CORPUS, batch_size=3), Loader(CORPUS, batch_size=3)
    assert [plain(by_steps.next()) for _ in range(14)] == epoch(by_passes) + epoch(by_passes)
    with pytest.raises(RuntimeError, match="this pass was ended"):
        for _ in by_steps:
            by_steps.next()


def test_a_look_at_a_resumed_loader_loses_nothing():
    first, resumed = Loader(CORPUS, batch_size=2), Loader(CORPUS, batch_size=2)
    for _ in range(7):
        first.next()
    resumed.load_state_dict(first.state_dict())
    next(iter(resumed))
    assert epoch(resumed) == [plain(first.next()) for _ in range(3)]


def test_a_sampler_can_be_the_same_every_epoch():
    fixed, fresh = (
        snugbatch.BatchSampler(CORPUS.lengths(), batch_size=3, same_every_epoch=each)
        for each in (True, False)
    )
    first = list(fresh)
    assert list(fixed) == list(fixed) == first != list(fresh)


def test_ranks_are_checked_only_if_they_can_be_reached():
    snugbatch.check_ranks(Loader(CORPUS, batch_size=2))
    with pytest.raises(RuntimeError, match="init_process_group"):
        snugbatch.check_ranks(Loader(CORPUS, batch_size=2, rank=0, world_size=2))


@pytest.mark.parametrize(
    "given", [{"indices": range(2**31)}, {"indices": range(2**70)}, {"buckets": range(1, 2**31)}], ids=str
)
def test_a_huge_range_is_refused_before_it_is_written_out(given):
    with pytest.raises(ValueError, match=f"snugbatch: {next(iter(given))}"):
        Loader(CORPUS, batch_size=2, **given)


@pytest.mark.parametrize("by_steps", [False, True])
def test_accelerate_steps_where_the_loader_does_whatever_other_iterators_are_kept(by_steps):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    train = Loader(CORPUS, batch_size=4, accumulation=3)
    kept, steps = [], []
    try:
        for _ in range(2):
            kept.append(batches := iter(train))
            for _ in range(len(train)):
                batch = train.next() if by_steps else next(batches)
                kept.append(validation := iter(Loader(CORPUS, batch_size=20)))
                next(validation)
                with accelerator.accumulate():
                    steps.append((accelerator.sync_gradients, batch.ends_step))
    finally:
        train._leave_last_batch()
    assert steps == [(ends, ends) for ends in [False, False, True, False, True] * 2]


@pytest.mark.parametrize("validation", [None, "kept from each step", "kept from each epoch", "whole"])
def test_accelerate_ends_a_step_with_the_epoch_of_a_lone_loader_that_does_not_accumulate(validation):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    train, other = Loader(CORPUS, batch_size=4), Loader(CORPUS, batch_size=20)
    steps = []
    next(looked_at := iter(train))
    for _ in range(2):
        if validation == "kept from each epoch":
            next(kept := iter(other))
        for _ in train:
            with accelerator.accumulate():
                steps.append(accelerator.sync_gradients)
            if validation == "kept from each step":
                next(kept := iter(other))
            if validation == "whole":
                list(other)
    is_alone = validation in (None, "whole")
    assert steps == ([False, False, True, False, True] * 2 if is_alone else [n % 3 == 2 for n in range(10)])
    looked_at.close()
    if not is_alone:
        kept.close()


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained, self.validated = torch.nn.Parameter(torch.zeros(1)), [], []

    def training_step(self, batch, index):
        self.trained.append(batch["input_ids"].tolist())
        return self.weight.sum()

    def on_validation_start(self):
        self.validated.append([])

    def validation_step(self, batch, index):
        self.validated[-1].append(batch["input_ids"].tolist())

    def configure_optimizers(self):
        self.steps = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0)


def test_lightning_resumes_after_counting_its_steps_and_validates_alike(tmp_path):
    def fit(*callbacks, resume=None, **settings):
        masked = snugbatch.MaskedLM(mask_id=1, vocab_size=100)
        validation = Loader(CORPUS, batch_size=4, same_every_epoch=True, objective=masked)
        trainer = lightning.Trainer(max_epochs=2, callbacks=list(callbacks), **QUIET, **settings)
        trainer.fit(module := Counting(), Loader(CORPUS, batch_size=2), validation, ckpt_path=resume)
        return module

    whole = fit(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=4, save_top_k=-1))
    rest = fit(resume=tmp_path / "step=4.ckpt", enable_checkpointing=False)
    assert rest.trained == whole.trained[4:]
    sanity, first, second = whole.validated
    assert first == second == rest.validated[-1]
    assert (sanity, len(first)) == (first[:2], 5)


@pytest.mark.parametrize("library", [lightning.pytorch, pytorch_lightning])
def test_every_step_resumes_with_several_loaders_and_a_pickled_trainer(tmp_path, library):
    class Module(library.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.trained = torch.nn.Parameter(torch.zeros(1)), []

        def training_step(self, batches, index):
            self.trained.append([batch["input_ids"].tolist() for batch in batches.values()])
            return self.weight.sum()

        configure_optimizers = Counting.configure_optimizers

    def fit(resume=None, **settings):
        trainer = pickle.loads(pickle.dumps(library.Trainer(max_epochs=2, **QUIET, **settings)))
        loaders = {seed: Loader(CORPUS, batch_size=7, seed=seed) for seed in (1, 2)}
        trainer.fit(module := Module(), loaders, ckpt_path=resume)
        return module.trained

    saver = library.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(callbacks=[saver])
    assert len(whole) == 6
    for step in range(1, 6):
        assert fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False) == whole[step:]
