"""transformers' Trainer and ours, on the same data that was tokenized with `padding="max_length"`."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import transformers
from fine_tuning import ROWS, classifier
from measuring import Result, Setting

import snugbatch
import snugbatch.hf

WIDTH = 128


def padded_examples(corpus: snugbatch.Corpus, count: int) -> list[dict[str, list[int] | int]]:
    chosen = np.random.default_rng(0).permutation(len(corpus))[:count]
    options: dict[str, Any] = {"max_length": WIDTH, "overlong": "truncate", "pad_to_multiple_of": WIDTH}
    batch = snugbatch.Loader(
        corpus, indices=chosen, batch_size=count, group_by_length=False, **options
    ).next()
    columns = {name: tensor.long().tolist() for name, tensor in batch.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def train(setting: Setting, corpus: snugbatch.Corpus, name: str | None, steps: int) -> Iterator[Result]:
    """One epoch each, from making the trainer to the end of `train`. Only the class differs."""
    examples = padded_examples(corpus, steps * ROWS)

    def seconds(kind: type[transformers.Trainer], count: int) -> float:
        model = classifier(name)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            args = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=ROWS,
                num_train_epochs=1,
                save_strategy="no",
                disable_tqdm=True,
                use_cpu=setting.device.type == "cpu",
                dataloader_pin_memory=setting.device.type == "cuda",
            )
            return setting.time(lambda: kind(model, args, train_dataset=examples[:count]).train())

    kinds = (snugbatch.hf.Trainer, transformers.Trainer)
    for kind in kinds:
        seconds(kind, 2)  # Neither pays for the first use of a kernel or a module.
    ours, theirs = (seconds(kind, len(examples)) for kind in kinds)
    real = np.mean([example["attention_mask"] for example in examples])
    note = f"{real:.0%} of the stored tokens are real" + ("" if name else "; random weights")
    yield Result(
        f"Train on {len(examples):,} examples padded to {WIDTH}",
        "transformers' `Trainer`",
        ours,
        theirs,
        4,
        note,
    )
