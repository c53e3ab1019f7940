"""Block masks against Torch's own, and in FlexAttention. They run on a GPU if there is one."""

import random

import pytest
import tiny_models
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import snugbatch

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = {
    "padded": {"batch_size": 3},
    "left": {"batch_size": 3, "padding_side": "left"},
    "fillers": {"batch_size": 4, "fixed_shapes": True},
    "flat": {"max_tokens": 70, "layout": "flat", "pad_to_multiple_of": 3},
    "short": {"max_tokens": 70, "layout": "flat", "fixed_shapes": True, "short_segments": True},
    "packed": {"batch_size": 2, "max_length": 37, "layout": "packed", "fixed_shapes": True},
    "concatenated": {"batch_size": 2, "max_length": 24, "layout": "concatenated"},
}
LISTS = [
    f"{full}{side}_{kind}"
    for full in ("", "full_")
    for side in ("kv", "q")
    for kind in ("num_blocks", "indices")
]


def loader_of(layout, **options):
    corpus = snugbatch.Corpus(tiny_models.rows(9, longest=30)).to(DEVICE)
    return snugbatch.Loader(corpus, **LAYOUTS[layout] | options)


def allowed(batch, causal, window):
    """The oracle: [rows, queries, keys]."""
    if "attention_mask" in batch:
        segments = batch["attention_mask"]
    else:
        sizes = batch["cu_seq_lens_q"].diff()
        segments = torch.repeat_interleave(sizes).view_as(batch["input_ids"])
    cells = torch.arange(segments.size(1), device=DEVICE)
    back = cells[:, None] - cells
    near = (back.abs() < (window or len(cells))) & ((back >= 0) | (not causal))
    return (segments[:, :, None] == segments[:, None, :]) & near


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_block_mask_equals_torchs(layout):
    draw = random.Random(layout)
    loader = loader_of(layout)
    for _ in range(25):
        batch = loader.next()
        causal, block, window = draw.random() < 0.5, draw.randint(1, 9), draw.choice([None, 1, 4, 13])
        dense = allowed(batch, causal, window)
        rows, width = batch["input_ids"].shape
        expected = create_block_mask(
            lambda row, _, query, key, dense=dense: dense[row, query, key],
            rows,
            1,
            width,
            width,
            DEVICE,
            block,
        )
        mask = snugbatch.block_mask(batch, causal, block, window)
        for name in LISTS:
            torch.testing.assert_close(getattr(mask, name), getattr(expected, name), msg=name)
        assert (mask.shape, mask.BLOCK_SIZE) == (expected.shape, expected.BLOCK_SIZE)
        cells = torch.meshgrid(*(torch.arange(size, device=DEVICE) for size in dense.shape), indexing="ij")
        assert mask.mask_mod(cells[0], 0, cells[1], cells[2]).equal(dense)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_flex_attention_gives_each_example_its_output_alone(layout, causal):
    table = torch.randn(tiny_models.VOCABULARY, 16, device=DEVICE)
    batch = loader_of(layout).next()
    states = table[batch["input_ids"]]
    heads = states.unsqueeze(1)
    output = flex_attention(heads, heads, heads, block_mask=snugbatch.block_mask(batch, causal)).squeeze(1)
    assert output.isfinite().all()
    for own, found in zip(batch.unpad(states).unbind(), batch.unpad(output).unbind(), strict=True):
        alone = own[None, None]
        torch.testing.assert_close(
            found, scaled_dot_product_attention(alone, alone, alone, is_causal=causal)[0, 0]
        )


@pytest.mark.parametrize("layout", ["fillers", "short", "packed"])
def test_a_new_mask_compiles_nothing(layout):
    torch.compiler.reset()
    counter = CompileCounter()
    attend = torch.compile(flex_attention, backend=counter, fullgraph=True, dynamic=False)
    outputs = set()
    for batch in loader_of(layout):
        heads = batch["input_ids"].float()[:, None, :, None].expand(-1, 1, -1, 16).contiguous() / 40
        mask = snugbatch.block_mask(batch, causal=True, sliding_window=9)
        output = attend(heads, heads, heads, block_mask=mask)
        expected = scaled_dot_product_attention(heads, heads, heads, allowed(batch, True, 9)[:, None])
        torch.testing.assert_close(output, expected)
        outputs.add(output.sum().item())
    assert (counter.frame_count, len(outputs) > 1) == (1, True)


def test_block_mask_names_what_is_wrong():
    batch = loader_of("padded").next()
    for options, words in [
        ({"block_size": 0}, "block_size is 0"),
        ({"sliding_window": 0}, "sliding_window is 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            snugbatch.block_mask(batch, causal=True, **options)
    with pytest.raises(ValueError, match="as the loader gave it"):
        snugbatch.block_mask(dict(batch), causal=True)
    batch["input_ids"] = batch["input_ids"][1:]
    with pytest.raises(ValueError, match="as the loader gave it, but input_ids has the shape"):
        snugbatch.block_mask(batch, causal=True)
    with pytest.raises(ValueError, match="needs whole examples"):
        snugbatch.block_mask(loader_of("flat", context_rank=0, context_size=2, world_size=1).next(), True)
