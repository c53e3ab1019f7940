"""The loader's position in a checkpoint, and the Trainer's step counts after a resume."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from ._base_loader import TrainerLoader

_WAY_OUT = "ignore_data_skip=True resumes at the start of an epoch"
_CORE_ADVICE = "load the state with resize set to true"


class SnugbatchCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the loader's state in `trainer_state.json`, under this class's name. Do not rename it."""

    def on_step_end(
        self, args: object, state: transformers.TrainerState, control: object, **parts: object
    ) -> None:
        loader = parts["train_dataloader"]
        if isinstance(loader, TrainerLoader):
            loader.checkpoint_state = loader.state_dict()
            state.stateful_callbacks[type(self).__name__] = {"loader": loader.checkpoint_state}
            state.epoch = loader.epoch + (-loader.batches_left % len(loader)) / len(loader)


def saved_state(
    checkpoint: str | Path | bool | None, args: transformers.TrainingArguments
) -> dict[str, Any] | None:
    """The checkpoint's `global_step` and `loader`, or None if there is no position to resume from."""
    folder = get_last_checkpoint(args.output_dir) if checkpoint is True else checkpoint
    if not folder or args.ignore_data_skip or not (path := Path(str(folder), TRAINER_STATE_NAME)).is_file():
        return None  # The Trainer reports what is missing.
    state = json.loads(path.read_text(encoding="utf-8"))
    own = (state.get("stateful_callbacks") or {}).get(SnugbatchCallback.__name__)
    if own is None:
        raise ValueError(f"snugbatch: {path} was not saved by snugbatch's Trainer; {_WAY_OUT}")
    return {"global_step": state["global_step"], "loader": own["loader"]}


def saved_truncation(state: Mapping[str, Any]) -> dict[str, Any]:
    """A resumed run cuts as it did. Release 0.1 did not take this from the tokenizer."""
    saved = state["fingerprint"]
    return {
        "truncation_side": saved.get("truncation_side", "right"),
        "truncation_keep": int(saved.get("truncation_keep", 0)),
    }


def load(loader: TrainerLoader, state: Mapping[str, Any], resize: bool) -> None:
    """Release 0.1 left out masks and prompt lengths that are now applied. They do not change the plan."""
    applied = (name for name, role in loader._corpus.roles.items() if role in ("loss_mask", "prompt_length"))
    own = loader.state_dict()["fingerprint"]
    added = {f"column {name}": own[f"column {name}"] for name in applied}
    try:
        loader.load_state_dict({**state, "fingerprint": added | state["fingerprint"]}, resize=resize)
    except ValueError as error:
        cause = str(error).replace(_CORE_ADVICE, "give the trainer resize_on_resume=True")
        # For a mix, that way out would repeat data and forget its changes of weights.
        raise ValueError(cause if state.get("weights") else f"{cause}; {_WAY_OUT}") from None


def total_epochs_and_steps(
    loader: TrainerLoader, global_step: int, args: transformers.TrainingArguments
) -> tuple[int, int]:
    """The steps before the checkpoint may have had another size, or another number of ranks."""
    per_epoch = math.ceil(len(loader) / args.gradient_accumulation_steps)
    left = math.ceil(loader.next_pass_size() / args.gradient_accumulation_steps)
    surplus = global_step - ((loader.epoch + 1) * per_epoch - left)
    if args.max_steps > 0:
        return math.ceil((args.max_steps - surplus) / per_epoch), args.max_steps
    return math.ceil(args.num_train_epochs), math.ceil(args.num_train_epochs * per_epoch) + surplus
