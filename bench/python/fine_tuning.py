"""Fine-tuning a pretrained encoder with our batches, and with padding to the longest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from measuring import Result, Setting

import snugbatch

ROWS = 32

WAYS: dict[str, dict[str, Any]] = {
    "ours": {},
    "Padding each random batch": {"group_by_length": False},
    "Padding to the corpus's longest": {"group_by_length": False, "num_buckets": 1, "pad_to_bucket": True},
}


def classifier(name: str | None) -> Any:  # noqa: ANN401
    """Without a name, DistilBERT with random weights, whose steps are the same work."""
    if name is None:
        return transformers.AutoModelForSequenceClassification.from_config(transformers.DistilBertConfig())
    return transformers.AutoModelForSequenceClassification.from_pretrained(name)


def fine_tune(setting: Setting, corpus: snugbatch.Corpus, name: str | None, steps: int) -> Iterator[Result]:
    """Each way trains on the same random examples, among which is the longest. The ways take turns."""
    corpus = corpus.to(setting.device)
    chosen = np.random.default_rng(0).permutation(len(corpus))[: steps * ROWS]
    chosen[0] = int(corpus.lengths().argmax())
    model = classifier(name).to(setting.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)

    def train(batches: Iterator[snugbatch.Batch]) -> None:
        model(**next(batches)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    loaders = {way: snugbatch.Loader(corpus, indices=chosen, batch_size=ROWS, **WAYS[way]) for way in WAYS}
    train(iter(loaders["ours"]))  # The first step makes the optimizer's state.
    passes = {way: iter(loader) for way, loader in loaders.items()}
    seconds = dict.fromkeys(WAYS, 0.0)
    for _ in range(len(loaders["ours"])):
        for way, batches in passes.items():
            seconds[way] += setting.time(lambda batches=batches: train(batches))  # type: ignore[misc]

    real = {way: loader.report().efficiency for way, loader in loaders.items()}
    for way, target in zip(list(WAYS)[1:], (None, 2), strict=True):
        note = f"{real['ours']:.0%} real tokens against {real[way]:.0%}"
        note += "" if name else "; random weights"
        yield Result(
            f"Fine-tune on {len(chosen):,} examples", way, seconds["ours"], seconds[way], target, note
        )
