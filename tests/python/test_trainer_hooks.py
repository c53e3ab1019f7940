"""The Trainer stops if transformers, TRL or a subclass would bypass the way in which it weights losses."""

import importlib

import pytest
import trainer_runs as runs
import transformers
import trl

import snugbatch.hf


@pytest.mark.parametrize("version", ["5.3.0", "6.0.0.dev0"])
def test_another_version_is_refused_at_import(monkeypatch, version):
    monkeypatch.setattr(snugbatch.hf._hooks.transformers, "__version__", version)
    with pytest.raises(ImportError, match=f"transformers {version}"):
        importlib.reload(snugbatch.hf)


@pytest.mark.parametrize(
    ("name", "replacement", "cause"),
    [
        ("_init_training_state", None, "no _init_training_state"),
        ("_run_epoch", lambda self, epoch, length: None, "takes no steps_in_epoch"),
        ("training_step", lambda self, *args: self.renamed, "does not read current_gradient"),
    ],
)
def test_a_changed_hook_is_refused_at_construction(tmp_path, monkeypatch, name, replacement, cause):
    if replacement:
        monkeypatch.setattr(transformers.Trainer, name, replacement)
    else:
        monkeypatch.delattr(transformers.Trainer, name)
    with pytest.raises(RuntimeError, match=cause):
        runs.trainer(tmp_path, *runs.task("gpt2", "CausalLM"))


def test_a_changed_hook_of_trl_is_refused(monkeypatch):
    monkeypatch.setattr(trl.SFTTrainer, "_prepare_dataset", lambda self, dataset, args: dataset)
    with pytest.raises(RuntimeError, match="this version of TRL"):
        type("Mixed", (snugbatch.hf.TrainerMixin, trl.SFTTrainer), {})()


def test_a_step_that_bypasses_compute_loss_is_refused(tmp_path):
    class Bypassing(runs.Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            loss = model(**inputs).loss
            loss.backward()
            return loss.detach()

    with pytest.raises(RuntimeError, match="did not call compute_loss"):
        runs.trainer(tmp_path, *runs.task("gpt2", "CausalLM"), kind=Bypassing).train()
