"""Times an epoch with each feature, against the same epoch without it. See bench/README.md."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from measuring import Setting, drain, duration, log_normal, rows_with, setting_from_flags

import snugbatch

EXAMPLES = 8192
CAUSAL: dict[str, Any] = {"max_tokens": 16_384, "objective": snugbatch.CausalLM()}
SPLIT = {"max_length": 512, "overlong": "split"}
TRUNCATED = {"max_length": 512, "overlong": "truncate"}
ROWS = {"max_length": 4096, "layout": "packed"}
RANKS = ROWS | {"world_size": 2, "rank": 0}
FLAT = {"layout": "flat"}

# A feature's column, if it has one, the options without the feature, and the options that it adds.
FEATURES: dict[str, tuple[str | None, dict[str, Any], dict[str, Any]]] = {
    "A `loss_mask`": ("loss_mask", {}, {}),
    "A `prompt_length`": ("prompt_length", {}, {}),
    "A `position`": ("position", {}, {}),
    "Random crops, against truncation": (None, TRUNCATED, {"truncation_side": "random"}),
    "Overlapping parts, against splitting": (None, SPLIT, {"split_overlap": 128, "split_prefix": 16}),
    "Concatenated rows, against packed": (None, ROWS, {"layout": "concatenated"}),
    "A mix, packed": (None, ROWS, {"weights": {"a": 1, "b": 2}}),
    "Balanced ranks, packed": (None, RANKS, {"attention_break_even": 4096}),
    "One of two context ranks, flat": (None, FLAT, {"context_rank": 0, "context_size": 2, "world_size": 1}),
}


def corpus_with(setting: Setting, role: str | None) -> snugbatch.Corpus:
    lengths = setting.draw(setting.long, EXAMPLES // 2)
    ids = rows_with(lengths)
    columns: dict[str, Any] = {"input_ids": ids}
    if role == "loss_mask":
        columns["own"] = pa.LargeListArray.from_arrays(ids.offsets, np.arange(lengths.sum()) // 50 % 2 == 0)
    elif role:
        columns["own"] = lengths // 2
    half = snugbatch.Corpus(columns, roles={"own": role} if role else {})
    return snugbatch.concat({"a": half, "b": half}).to(setting.device)


def compare(setting: Setting) -> Iterator[str]:
    yield "| Feature | A batch without | With | Ratio |\n|---|---|---|---|"
    plain = corpus_with(setting, None)
    for name, (role, options, added) in FEATURES.items():
        loaders = (
            snugbatch.Loader(plain, **CAUSAL | options),
            snugbatch.Loader(corpus_with(setting, role), **CAUSAL | options | added),
        )
        seconds = setting.race(*(partial(drain, loader) for loader in loaders))
        without, with_it = (each / len(loader) for each, loader in zip(seconds, loaders, strict=True))
        yield f"| {name} | {duration(without)} | {duration(with_it)} | {with_it / without:.1f}× |"


def main() -> None:
    setting = setting_from_flags(__doc__, log_normal(400, 0.8, 4096))
    print(*compare(setting), sep="\n")


if __name__ == "__main__":
    main()
