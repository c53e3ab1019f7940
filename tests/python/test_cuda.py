"""All but the last launch none of Torch's own kernels, so they also run on a simulator."""

import gc
import os
import pickle

import pytest
import torch
from examples_at_random import epoch, plain, random_rows

import snugbatch
from snugbatch import CausalLM, Corpus, Loader, MaskedLM, concat, segment_mask

ROWS = random_rows(300, longest=70)
HOST = Corpus({"input_ids": ROWS, "weight": [len(row) / 8 for row in ROWS]})

RECIPES = [
    {"batch_size": 16},
    {"max_tokens": 400, "padding_side": "left", "objective": MaskedLM(4, 100, [5, 6])},
    {"max_tokens": 512, "layout": "flat", "objective": CausalLM(shift=True)},
    {"batch_size": 4, "max_length": 96, "layout": "packed", "rank": 1, "world_size": 3},
]


@pytest.fixture
def gpu():
    """The last GPU, which is not the current one if there are two, on a stream of its own."""
    if not (snugbatch._core.WITH_CUDA and torch.cuda.is_available()):
        assert os.environ.get("SNUGBATCH_REQUIRE_CUDA", "0") == "0", "no usable GPU"
        pytest.skip("no usable GPU")
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device(0):
        yield device
        assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("options", RECIPES)
@pytest.mark.parametrize("streamed", [False, True])
def test_the_gpu_gives_the_bits_of_the_cpu(gpu, options, streamed):
    loader = Loader(HOST, device=gpu, **options) if streamed else Loader(HOST.to(gpu), **options)
    reference = Loader(HOST, **options)
    for _ in range(2):
        batches = list(loader)
        assert {batch["input_ids"].device for batch in batches} == {gpu}
        assert epoch(batches) == epoch(reference)
    assert (loader.report(), loader.state_dict()) == (reference.report(), reference.state_dict())


def test_a_corpus_moves_and_joins(gpu):
    corpus = HOST.to(gpu)
    expected = epoch(Loader(HOST, batch_size=32))
    for moved in (corpus.to("cpu"), corpus.to("cuda"), corpus.to(0), pickle.loads(pickle.dumps(corpus))):
        assert epoch(Loader(moved, batch_size=32)) == expected
    assert concat([corpus, corpus]).lengths().cpu().tolist() == [len(row) for row in ROWS] * 2
    with pytest.raises(ValueError, match="one device"):
        concat([corpus, HOST])
    with pytest.raises(RuntimeError, match="cuda:99"):
        HOST.to("cuda:99")


def test_one_column_on_the_gpu_puts_the_corpus_there(gpu):
    weights = torch.tensor([len(row) / 8 for row in ROWS]).to(gpu)
    corpus = Corpus({"input_ids": ROWS, "weight": weights})
    assert corpus.device == gpu
    assert epoch(Loader(corpus, batch_size=32)) == epoch(Loader(HOST, batch_size=32))


def test_each_batch_is_ready_on_the_stream_that_asked_for_it(gpu):
    streams = [torch.cuda.Stream(gpu) for _ in range(2)]
    batches = iter(Loader(HOST.to(gpu), batch_size=16))
    for number, expected in enumerate(Loader(HOST, batch_size=16)):
        with torch.cuda.stream(streams[number // 3 % 2]):
            assert plain(next(batches)) == plain(expected)


def test_masks_buffers_and_moved_batches(gpu):
    options = {"batch_size": 4, "max_length": 96, "layout": "packed", "fixed_shapes": True}
    loader = Loader(HOST.to(gpu), **options)
    buffers = loader.make_buffers()
    for _, expected in zip(range(3), Loader(HOST, **options), strict=False):
        batch = buffers[loader.next_into(buffers)]
        assert plain(batch.to("cpu")) == plain(expected.pin_memory().to(gpu)) == plain(expected)
        assert torch.equal(segment_mask(batch, True).cpu(), segment_mask(expected, True))


needs_the_cache = pytest.mark.skipif(
    "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ, reason="needs Torch's caching allocator"
)


@needs_the_cache
def test_torch_uses_the_allocator_that_the_run_is_meant_to_test(gpu):
    asked = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    corpus = HOST.to(gpu)
    if "cudaMallocAsync" in asked:
        assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
    else:
        expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        assert expandable == ("expandable_segments:True" in asked)
    del corpus


def allocated(gpu):
    """Earlier tests' garbage must not go meanwhile, and cudaMallocAsync frees in stream order."""
    gc.collect()
    torch.cuda.synchronize(gpu)
    return torch.cuda.memory_allocated(gpu)


@needs_the_cache
def test_memory_comes_from_torch_and_goes_back(gpu):
    before = allocated(gpu)
    corpus = HOST.to(gpu)
    assert allocated(gpu) >= before + corpus.nbytes
    batch = next(iter(Loader(corpus, batch_size=16)))
    del corpus, batch
    assert allocated(gpu) == before


@pytest.mark.skipif("CUDASIM" in os.environ, reason="a captured step needs Torch's own kernels")
@needs_the_cache
def test_a_captured_training_step_learns_what_a_plain_one_does(gpu):
    options = {"batch_size": 16, "num_buckets": 3, "fixed_shapes": True}
    captured, expected = (torch.zeros(100, device=gpu, requires_grad=True) for _ in range(2))

    def step(weights, batch):
        scores = weights.gather(0, batch["input_ids"].flatten()).view_as(batch["input_ids"])
        loss = ((scores * batch["attention_mask"]).mean(1) - batch["weight"]).square().mean()
        weights.detach().sub_(torch.autograd.grad(loss, weights)[0])

    with torch.cuda.device(gpu):
        loader = Loader(HOST.to(gpu), **options)
        buffers = loader.make_buffers()
        graphs = [torch.cuda.CUDAGraph() for _ in buffers]
        for graph, buffer in zip(graphs, buffers, strict=True):
            step(captured, buffer)  # A warm-up on fillers, which teach nothing.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                step(captured, buffer)
        while (bucket := loader.next_into(buffers)) is not None:
            graphs[bucket].replay()
        for batch in Loader(HOST.to(gpu), **options):
            step(expected, batch)
        assert expected.abs().sum() > 0
        torch.testing.assert_close(captured, expected, rtol=1e-4, atol=1e-5)
