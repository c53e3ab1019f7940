"""Measures the balance of ranks, block masks and short segments. See bench/README.md."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from measuring import Lengths, Setting, duration, first_batch
from numpy.typing import NDArray
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

import snugbatch

WIDTH = 32_768
BREAK_EVEN = 24_576
FLASH_TILE = 128


def documents(count: int, longest: int) -> Lengths:
    lengths = np.random.default_rng(0).lognormal(np.log(1000), 1.5, count)
    return lengths.round().clip(1, longest).astype(np.int64)


def blank(lengths: Lengths, device: torch.device) -> snugbatch.Corpus:
    offsets = np.concatenate([[0], lengths.cumsum()])
    rows = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.uint8))
    return snugbatch.Corpus({"input_ids": rows}).to(device)


def steps(
    corpus: snugbatch.Corpus, ranks: int, options: dict[str, Any], break_even: int, long: int
) -> NDArray[np.float64]:
    """[ranks, steps, 3]: each batch's cost, its tokens, and those in documents above `long`."""
    found = []
    for rank in range(ranks):
        batches = snugbatch.Loader(corpus, rank=rank, world_size=ranks, **options)
        sizes = [batch.lengths.cpu().numpy() for batch in batches]
        found.append([[(L + L * L / break_even).sum(), L.sum(), L[long < L].sum()] for L in sizes])
    return np.array(found)


def compare_balance(name: str, lengths: Lengths, width: int, break_even: int, setting: Setting) -> None:
    corpus = blank(lengths, setting.device)
    by_size = np.sort(lengths)
    long = int(by_size[np.searchsorted(by_size.cumsum(), 0.75 * by_size.sum()) - 1]) - 1
    for layout in ("flat", "packed", "concatenated"):
        for ranks in (8, 64):
            plain: dict[str, Any] = {"layout": layout, "max_tokens": width, "max_length": width}
            both = (plain, plain | {"attention_break_even": break_even})
            slowest, lumps = [], []
            for options in both:
                cost, tokens, in_long = steps(corpus, ranks, options, break_even, long).T
                slowest.append(f"{cost.max(1).sum() / cost.mean(1).sum():.3f}×")
                lumps.append(f"{(in_long.sum(1) / tokens.sum(1)).std():.2f}")
            loaders = [snugbatch.Loader(corpus, rank=0, world_size=ranks, **options) for options in both]
            before, after = setting.race(*(partial(first_batch, loader) for loader in loaders))
            cells = [name, layout, ranks, *slowest, *lumps, f"{after / before:.2f}×"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def causal_within(segments: torch.Tensor) -> Callable[..., torch.Tensor]:
    return lambda row, head, query, key: (segments[row, query] == segments[row, key]) & (key <= query)


def compare_masks(setting: Setting) -> None:
    print("| Tokens | Ours | Compiled `create_block_mask` | Ratio |\n|---|---|---|---|")
    compiled = torch.compile(create_block_mask, dynamic=False)
    for width in (8192, WIDTH):
        corpus = blank(documents(200, width), setting.device)
        batch = snugbatch.Loader(
            corpus, layout="concatenated", max_length=width, batch_size=1, seq_idx=True
        ).next()
        ours = partial(snugbatch.block_mask, batch, causal=True)
        rival = partial(compiled, causal_within(batch["seq_idx"]), 1, 1, width, width, setting.device)
        require_same(ours(), rival())
        our_seconds, rival_seconds = setting.race(ours, rival)
        ratio = rival_seconds / our_seconds
        print(f"| {width:,} | {duration(our_seconds)} | {duration(rival_seconds)} | {ratio:,.0f}× |")


def require_same(ours: BlockMask, rival: BlockMask) -> None:
    for name, value in vars(rival).items():
        if isinstance(value, torch.Tensor) and not value.equal(getattr(ours, name)):
            raise AssertionError(f"the masks differ in {name}")


def compare_blocks(corpus: snugbatch.Corpus) -> None:
    print("| Flat batches of 16,384 tokens | Batches | Blocks for a batch | ÷ free shapes |")
    print("|---" * 4 + "|")
    ways: dict[str, dict[str, Any]] = {
        "Free shapes": {},
        "`fixed_shapes`": {"fixed_shapes": True},
        "With `short_segments`": {"fixed_shapes": True, "short_segments": True},
    }
    free = None
    for name, options in ways.items():
        loader = snugbatch.Loader(corpus, layout="flat", max_tokens=16_384, **options)
        each = [-(-b["max_length_q"] // FLASH_TILE) * (len(b["cu_seq_lens_q"]) - 1) for b in loader]
        free = free or sum(each)
        print(f"| {name} | {len(each)} | {statistics.mean(each):,.0f} | {sum(each) / free:.1f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="a real corpus, with examples of at most 1,024 tokens")
    parser.add_argument("--documents", type=int, default=200_000, help="for the balance of ranks")
    parser.add_argument("--device", default="cpu")
    parts = ("balance", "masks", "blocks")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.corpus is None and set(arguments.parts) != {"masks"}:
        parser.error("the parts balance and blocks need --corpus")
    drawn = documents(arguments.documents, WIDTH)
    real = snugbatch.load(arguments.corpus).lengths().numpy() if arguments.corpus else drawn
    setting = Setting(torch.device(arguments.device), real, drawn, scale=1, rounds=9)
    if "balance" in arguments.parts:
        print(
            "| Lengths | Layout | Ranks | Slowest ÷ mean | ..., balanced | Lumpiness | ..., balanced | Plan |"
        )
        print("|---" * 8 + "|")
        compare_balance("log-normal", drawn, WIDTH, BREAK_EVEN, setting)
        compare_balance("real, repeated", np.resize(real, arguments.documents), 1024, 6 * 768, setting)
        compare_balance("real", real, 1024, 6 * 768, setting)
    if "masks" in arguments.parts:
        print()
        compare_masks(setting)
    if "blocks" in arguments.parts:
        print()
        compare_blocks(blank(real, setting.device))


if __name__ == "__main__":
    main()
