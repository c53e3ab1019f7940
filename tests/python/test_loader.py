"""The rules of batching are tested in C++. These tests show that Python reaches each of them."""

import dataclasses
import gc
import inspect
import json
import multiprocessing
import os
import pickle
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from examples_at_random import epoch, plain, random_rows

from snugbatch import BatchSampler, CausalLM, Corpus, Loader, MaskedLM, Seq2Seq, SpanCorruption, load, save
from snugbatch._place import Place

ROOT = Path(__file__).parents[2]
ROWS = random_rows(203, longest=40)
CORPUS = Corpus({"input_ids": ROWS, "tags": ROWS, "prompt": [len(row) // 2 for row in ROWS]})
PAIRS = Corpus({"input_ids": ROWS, "labels": ROWS[::-1]})
IDS = Corpus(ROWS)
WORDS = Corpus({"input_ids": ROWS, "starts": [[token % 2 for token in row] for row in ROWS]})
SPANS = SpanCorruption(199, 1)

CUT = {"max_length": 9, "overlong": "truncate"}
SPLIT = {"max_length": 9, "overlong": "split"}
PACKED = {"max_length": 64, "layout": "packed"}
MASKED = {"mask_id": 4, "vocab_size": 100}

# For each option: options without it, and a value that must change the batches.
EFFECTS = {
    "indices": ({}, [3, 3, 1]),
    "batch_size": ({}, 7),
    "max_tokens": ({}, 100),
    "quadratic_length": ({"max_tokens": 200}, 20),
    "batch_size_multiple_of": ({"max_tokens": 200}, 4),
    "group_by_length": ({}, False),
    "noise": ({}, 0.5),
    "sort_window": ({}, 32),
    "shuffle": ({}, False),
    "seed": ({}, 2**64 - 1),
    "largest_first": ({}, True),
    "drop_last": ({}, True),
    "max_length": (CUT, {"input_ids": 5}),
    "overlong": (CUT, "split"),
    "truncation_side": (CUT, "left"),
    "truncation_keep": (CUT, 1),
    "split_overlap": (SPLIT, 2),
    "split_prefix": (SPLIT, 2),
    "split_suffix": (SPLIT, 2),
    "buckets": ({}, np.array([10, 40])),
    "num_buckets": ({}, 3),
    "bucket_batch_sizes": ({"num_buckets": 2}, (5, 3)),
    "pad_to_bucket": ({"num_buckets": 2}, True),
    "fixed_shapes": ({}, True),
    "pad_to_multiple_of": ({}, np.int64(8)),
    "layout": ({}, "flat"),
    "max_examples_per_row": (PACKED, 2),
    "rank": ({"rank": 0, "world_size": 2}, 1),
    "world_size": ({"rank": 0, "world_size": 2}, 3),
    "accumulation": ({}, 4),
    "same_every_epoch": ({}, True),
    "pad_id": ({}, 3),
    "pad_values": ({}, {"tags": -1}),
    "padding_side": ({}, "left"),
    "mask_dtype": ({}, torch.bfloat16),
    "position_ids": ({}, True),
    "position_offset": ({"position_ids": True}, 2),
    "seq_idx": (PACKED, True),
    "objective": ({}, CausalLM()),
    "attend_fillers": ({"fixed_shapes": True}, True),
}
TESTED_ELSEWHERE = {
    *("weights", "weigh_by", "epoch_size"),  # In test_mixes.py.
    *("short_segments", "attention_break_even", "context_rank", "context_size"),  # In test_long_context.py.
    "host_lengths",  # In test_frames.py.
}


def outcome(corpus, **options):
    loader = Loader(corpus, **{"batch_size": 16, **options})
    loader.set_epoch(1)
    return [(plain(batch), batch.ends_step) for batch in loader]


@pytest.mark.parametrize("option", EFFECTS)
def test_each_option_has_an_effect(option):
    base, value = EFFECTS[option]
    assert outcome(CORPUS, **{**base, option: value}) != outcome(CORPUS, **base)


def test_the_keywords_are_the_options_of_the_header_and_each_is_documented():
    header = (ROOT / "include/snugbatch/options.hpp").read_text()
    structs = re.findall(r"struct (?:Plan|Collate)Options \{\n(.*?)\n\};", header, re.S)
    fields = re.findall(r"^  [\w:<>, ]+ (\w+)(?:\{\}| = .*?);", "\n".join(structs), re.M)
    keywords = [name for name in inspect.signature(Loader).parameters if name != "corpus"]
    fields = [name for name in fields if not name.endswith("_by_sequence")]  # In Python, these are dicts.
    assert [name for name in keywords if name not in ("device", "stream_bytes")] == fields
    assert set(fields) - set(EFFECTS) == TESTED_ELSEWHERE
    assert all(f"    {name}: " in Loader.__doc__ for name in keywords)


@pytest.mark.parametrize(
    ("corpus", "objective", "changed"),
    [
        (CORPUS, CausalLM(), {"shift": True}),
        (CORPUS, CausalLM(), {"loss_mask": "tags"}),
        (CORPUS, CausalLM(), {"prompt_length": "prompt"}),
        (CORPUS, MaskedLM(**MASKED), {"mask_id": 3}),
        (CORPUS, MaskedLM(**MASKED), {"vocab_size": 200}),
        (CORPUS, MaskedLM(**MASKED), {"special_ids": list(range(50))}),
        (CORPUS, MaskedLM(**MASKED), {"probability": 0.5}),
        (CORPUS, MaskedLM(**MASKED), {"random_ids": (5, 9)}),
        (WORDS, MaskedLM(**MASKED), {"word_starts": "starts"}),
        (IDS, SPANS, {"first_sentinel_id": 250}),
        (IDS, SPANS, {"eos_id": 2}),
        (IDS, SPANS, {"density": 0.5}),
        (IDS, SPANS, {"mean_span": 1}),
        (PAIRS, Seq2Seq(), {"decoder_start_id": 0}),
    ],
)
def test_each_field_of_an_objective_has_an_effect(corpus, objective, changed):
    assert outcome(corpus, objective=dataclasses.replace(objective, **changed)) != outcome(
        corpus, objective=objective
    )


def test_each_word_names_its_own_value():
    def first(**options):
        return next(iter(Loader(Corpus([[1, 2, 3]]), batch_size=4, shuffle=False, **options)), None)

    assert first(max_length=2, overlong="truncate")["input_ids"].tolist() == [[1, 2]]
    assert sorted(first(max_length=2, overlong="split")["input_ids"].tolist()) == [[1, 2], [3, 0]]
    assert first(max_length=2, overlong="drop") is None
    assert first(max_length=4, layout="packed")["input_ids"].tolist() == [[1, 2, 3, 0]]
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float):
        mask = first(mask_dtype=dtype, pad_to_multiple_of=4)["attention_mask"]
        assert (mask.dtype, mask.tolist()) == (dtype, [[1, 1, 1, 0]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size is 0"),
        ({"batch_size": None}, ValueError, "batch_size"),
        ({"batch_size": 2.5}, TypeError, "batch_size is 2.5 but must be a 64-bit integer"),
        ({"batch_size": "8"}, TypeError, "batch_size is '8'"),
        ({"max_tokens": 2**63}, TypeError, "max_tokens is 9223372036854775808"),
        ({"max_tokens": 39}, ValueError, r"example \d+ .*40"),
        ({"seed": -1}, TypeError, r"seed is -1 but must be an integer from 0"),
        ({"pad_id": None}, TypeError, "pad_id is None"),
        ({"shuffle": "no"}, TypeError, "shuffle is 'no' but must be True or False"),
        ({"noise": float("nan")}, ValueError, "noise"),
        ({"layout": "Packed"}, ValueError, "layout is 'Packed' but must be one of padded, flat, packed"),
        ({"mask_dtype": torch.float64}, ValueError, "mask_dtype is torch.float64"),
        ({"objective": CausalLM}, TypeError, r"objective is .* but must be CausalLM\(\)"),
        ({"objective": MaskedLM(None, 100)}, TypeError, "mask_id is None"),
        ({"indices": [0.5]}, TypeError, "indices must be integers"),
        ({"indices": np.ones(203, bool)}, TypeError, "indices must be integers.*bool"),
        ({"indices": [203]}, ValueError, "203"),
        ({"buckets": 4}, TypeError, "buckets must be integers"),
        ({"rank": 1}, ValueError, "give both"),
        ({"max_token": 100}, TypeError, "max_token"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        Loader(CORPUS, **{"batch_size": 8, **options})


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor, iter])
def test_indices_take_any_form(form):
    (batch,) = Loader(CORPUS, indices=form([7, 2, 7]), batch_size=4, group_by_length=False, shuffle=False)
    assert batch.example_ids.tolist() == [7, 2, 7]


def test_the_plan_is_the_one_that_cpp_pins():
    lengths = [5, 2, 6, 3, 5, 5, 1, 6, 2, 5]
    options = {"batch_size": 3, "noise": 0.1, "seed": 1}
    loader, sampler = Loader(Corpus([[1] * n for n in lengths]), **options), BatchSampler(lengths, **options)
    loader.set_epoch(2)
    sampler.set_epoch(2)
    pinned = [[3, 0, 4], [5, 9, 7], [6, 8, 1], [2]]
    assert [batch.example_ids.tolist() for batch in loader] == list(sampler) == pinned


def test_the_last_batch_ends_an_epoch_and_a_break_restarts_it():
    loader = Loader(CORPUS, max_tokens=256)
    first = epoch(loader)
    assert (len(first), loader.epoch) == (len(loader), 1)
    opening = plain(next(iter(loader)))
    batches = iter(loader)
    second = [plain(next(batches)) for _ in range(len(loader))]
    assert (second[0], loader.epoch) == (opening, 2)
    assert second != first
    loader.set_epoch(0)
    assert epoch(loader) == first


@pytest.mark.parametrize(
    "interrupt", [list, lambda loader: next(iter(loader)), lambda loader: loader.set_epoch(0)]
)
def test_a_pass_that_another_ended_does_not_just_stop(interrupt):
    loader = Loader(CORPUS, batch_size=8)
    outer = iter(loader)
    next(outer)
    interrupt(loader)
    with pytest.raises(RuntimeError, match="a loop within a loop"):
        next(outer)


def test_the_report_counts_what_is_lost():
    report = Loader(CORPUS, batch_size=8, max_length=30, overlong="drop").report()
    lost = [row for row in ROWS if len(row) > 30]
    assert (report.examples, report.dropped_examples) == (203 - len(lost), len(lost))
    assert (report.tokens, report.dropped_tokens) == (
        sum(map(len, ROWS)) - sum(map(len, lost)),
        sum(map(len, lost)),
    )
    assert report.efficiency == report.tokens / report.cells
    assert str(report).endswith(f"dropped {len(lost)} examples, {report.dropped_tokens} tokens")


def interrupted(**options):
    loader = Loader(CORPUS, batch_size=8, objective=MaskedLM(**MASKED), **options)
    loader.set_epoch(1)
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    return loader, batches


@pytest.mark.parametrize("options", [{}, {"stream_bytes": 1 << 20}])
def test_a_state_goes_through_json_and_a_loader_through_pickle(options):
    loader, batches = interrupted(**options)
    resumed = Loader(CORPUS, batch_size=8, objective=MaskedLM(**MASKED))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(1)
    copied = pickle.loads(pickle.dumps(loader))
    assert epoch(resumed) == epoch(copied) == epoch(batches)
    assert epoch(resumed) == epoch(copied) == epoch(loader)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "progress": None}, "version 3"),
        ({"plan_version": 99}, "plan_version is 99"),
        ({"epoch": "1"}, "'epoch' is damaged"),
        ({"epoch": 2**63}, "'epoch' is damaged"),
        ({"progress": [1, "1", 1]}, "'progress' is damaged"),
        ({"progress": [1, 1]}, "not triples"),
        ({"progress": [1, 1, 999]}, "number of batches is 999"),
        ({"fingerprint": {}}, "batch_size"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    loader, _ = interrupted()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**loader.state_dict(), **change})


def test_buffers_take_the_batches_of_a_pass():
    options = {"batch_size": 8, "num_buckets": 3, "fixed_shapes": True}
    loader, reference = Loader(CORPUS, **options), Loader(CORPUS, **options)
    buffers = loader.make_buffers()
    addresses = [buffer["input_ids"].data_ptr() for buffer in buffers]
    for _ in range(2):
        taken = [plain(buffers[bucket]) for bucket in iter(lambda: loader.next_into(buffers), None)]
        assert taken == epoch(reference)
    assert [buffer["input_ids"].data_ptr() for buffer in buffers] == addresses
    for strangers in (reference.make_buffers(), [buffer.copy() for buffer in buffers], buffers[:1], [{}] * 3):
        with pytest.raises(ValueError, match="this loader's make_buffers"):
            loader.next_into(strangers)
    buffers[0]["input_ids"].resize_(100_000)
    with pytest.raises(ValueError, match="memory has moved"):
        loader.next_into(buffers)


def test_other_threads_run_while_the_core_works():
    # With forced switches out of reach, the other thread runs only if the GIL is given up.
    loader = Loader(Corpus(np.ones((400_000, 1), np.uint8)), batch_size=8)
    go, ran = threading.Lock(), []
    go.acquire()
    thread = threading.Thread(target=lambda: ran.append(go.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.release()
        for number in range(200):
            if not ran:
                loader.set_epoch(number)
                loader.report()
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_signal_handler_can_save_the_state_within_a_step(monkeypatch):
    loader = Loader(CORPUS, batch_size=2)
    batches = iter(loader)
    allocate, states = Place.allocate, []

    def handler_runs_here(*arguments):
        states.append((loader.state_dict(), before))
        with pytest.raises(RuntimeError, match="within a call"):
            loader.set_epoch(0)
        return allocate(*arguments)

    monkeypatch.setattr(Place, "allocate", handler_runs_here)
    for _ in range(len(loader)):
        before = loader.state_dict()
        next(batches)
    assert states
    assert all(saved == expected for saved, expected in states)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_streamed_pass_goes_on_in_a_forked_child(tmp_path):
    # A file, and more batches than are read ahead, so that the thread is alive at the fork.
    save(Corpus({"input_ids": random_rows(1500, longest=5)}), tmp_path / "corpus")
    corpus = load(tmp_path / "corpus")
    expected = epoch(Loader(corpus, batch_size=1))
    batches = iter(Loader(corpus, batch_size=1, stream_bytes=1 << 12))
    next(batches)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(epoch(batches) != expected[1:])
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert epoch(batches) == expected[1:]


def test_the_order_of_columns_does_not_change_the_plan():
    corpus = Corpus({"rejected_input_ids": ROWS, "chosen_input_ids": ROWS[::-1]})
    loader, other = (Loader(each, batch_size=8) for each in (corpus, corpus.select(corpus.columns[::-1])))
    assert (epoch(loader), loader.state_dict()) == (epoch(other), other.state_dict())


def test_threads_share_a_corpus_and_may_read_a_busy_loader():
    loaders = [Loader(CORPUS, batch_size=3, seed=seed, stream_bytes=1 << 16) for seed in range(2)]
    expected = [epoch(Loader(CORPUS, batch_size=3, seed=seed)) for seed in range(2)]
    found = [None, None]
    threads = [threading.Thread(target=lambda i=i: found.__setitem__(i, epoch(loaders[i]))) for i in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert loaders[0].state_dict()["epoch"] in (0, 1)
    assert found == expected


def test_a_failed_allocation_leaves_the_loader_working_and_nothing_behind(monkeypatch):
    allocate, alive, budget = Place.allocate, [], [0]

    def failing(place, size, purpose):
        budget[0] -= 1
        storage = allocate(place, 2**60 if budget[0] == 0 else size, purpose)
        alive.append(torch.multiprocessing.reductions.StorageWeakRef(storage))
        return storage

    expected = epoch(Loader(CORPUS, max_tokens=256))
    monkeypatch.setattr(Place, "allocate", failing)
    for failure in range(1, 1000):
        budget[0] = -1
        loader = Loader(CORPUS, max_tokens=256)
        budget[0] = failure
        try:
            list(loader)
        except torch.OutOfMemoryError as error:
            assert re.search(r"needed \d+ bytes for", str(error))
        else:
            break
        assert epoch(loader) == expected
    assert 3 < failure < 999
    del loader
    gc.collect()
    assert all(reference.expired() for reference in alive)


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_tokens": 2}, {"buckets": [2]}], ids=str)
def test_split_is_advised_only_where_it_works(limit):
    pairs = Corpus({"chosen_input_ids": [[1, 2, 3]], "rejected_input_ids": [[1]]})
    with pytest.raises(ValueError, match="truncate, split or drop"):
        Loader(CORPUS, batch_size=1, **limit)
    with pytest.raises(ValueError, match="truncate or drop"):
        Loader(pairs, batch_size=1, **limit)
    with pytest.raises(ValueError, match="truncate or drop"):
        BatchSampler([3], batch_size=1, **limit)
