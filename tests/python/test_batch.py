import copy
import gc
import io
import pickle

import pytest
import torch
from examples_at_random import plain, random_rows

from snugbatch import Batch, CausalLM, Corpus, Loader, Seq2Seq, segment_mask

ROWS = random_rows(50)
CORPUS = Corpus({"input_ids": ROWS, "label": [0.5] * 50})


def facts(batch):
    counts = batch.num_examples, batch.num_tokens, batch.num_labels, batch.labels_in_step, batch.ends_step
    return plain(batch), batch.lengths.tolist(), counts


def test_attributes_describe_the_batch():
    loader = Loader(
        CORPUS, batch_size=8, accumulation=2, fixed_shapes=True, shuffle=False, group_by_length=False
    )
    *_, before, last = loader
    assert last.example_ids.tolist() == [48, 49] + [-1] * 6
    lengths = [len(ROWS[48]), len(ROWS[49])]
    assert facts(last)[1:] == (lengths + [0] * 6, (2, sum(lengths), 2, 2, True))
    assert (before.num_labels, before.labels_in_step) == (8, 16)
    assert list(last) == ["input_ids", "attention_mask", "labels"]


def test_each_sequence_has_its_lengths_also_in_a_copy():
    corpus = Corpus({"input_ids": [[1], [2, 3, 4]], "labels": [[5, 6], [7]]})
    batch = next(
        iter(Loader(corpus, batch_size=2, shuffle=False, group_by_length=False, objective=Seq2Seq()))
    )
    for each in (batch, batch.to("cpu"), through_torch_save(batch)):
        assert each.lengths_of("input_ids").tolist() == each.lengths.tolist() == [1, 3]
        assert each.lengths_of("labels").tolist() == [2, 1]
        with pytest.raises(KeyError, match="'label' is not a sequence; the batch has input_ids, labels"):
            each.lengths_of("label")


def test_a_batch_that_release_0_1_pickled_keeps_its_lengths():
    batch = Batch({"input_ids": torch.tensor([[1, 2]])})
    batch.__setstate__({"lengths": torch.tensor([2]), "num_tokens": 2})
    assert (batch.lengths.tolist(), batch.lengths_of("input_ids").tolist(), batch.num_tokens) == ([2], [2], 2)


def test_a_batch_is_a_mutable_mapping_that_a_dict_can_make():
    batch = next(iter(Loader(CORPUS, batch_size=4)))
    batch["note"] = "mine"
    assert batch.pop("labels").tolist() == [0.5] * 4
    assert batch.num_labels == 4
    rebuilt = type(batch)(dict(batch))
    assert list(rebuilt.to("cpu")) == ["input_ids", "attention_mask", "note"]
    assert not hasattr(rebuilt, "num_tokens")


def through_torch_save(batch):
    torch.save(batch, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "change",
    [
        Batch.copy,
        copy.copy,
        copy.deepcopy,
        through_torch_save,
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: batch.to("cpu", non_blocking=True),
    ],
)
def test_copies_keep_the_attributes(change):
    batch = list(Loader(CORPUS.select(["input_ids"]), batch_size=4, layout="flat", objective=CausalLM()))[3]
    changed = change(batch)
    assert type(changed) is Batch
    assert facts(changed) == facts(batch)
    assert torch.equal(segment_mask(changed, True), segment_mask(batch, True))


def test_to_moves_every_tensor_and_refuses_a_dtype():
    batch = next(iter(Loader(CORPUS, batch_size=4)))
    moved = batch.to("meta")
    assert all(tensor.is_meta for tensor in (*moved.values(), moved.example_ids, moved.lengths))
    assert batch["input_ids"].is_cpu
    with pytest.raises(TypeError, match="float16"):
        batch.to(torch.float16)


def test_batches_outlive_their_loader_and_change_alone():
    expected = [plain(batch) for batch in Loader(CORPUS, batch_size=4)]
    batches = list(Loader(Corpus({"input_ids": ROWS, "label": [0.5] * 50}), batch_size=4))
    gc.collect()
    weights = torch.ones(100, 2, requires_grad=True)
    loss = torch.nn.functional.embedding(batches[1]["input_ids"], weights).sum()
    for batch in batches[::2]:
        for tensor in batch.values():
            tensor.zero_()
    loss.backward()  # Would raise if the tensors shared a version counter.
    assert [plain(batch) for batch in batches[1::2]] == expected[1::2]


def test_inference_mode_and_a_default_device_stay_with_their_caller():
    batches = iter(Loader(CORPUS, batch_size=4))
    with torch.inference_mode(), torch.device("meta"):
        assert next(batches)["input_ids"].is_cpu
    weights = torch.ones(100, 2, requires_grad=True)
    torch.nn.functional.embedding(next(batches)["input_ids"], weights).sum().backward()
    assert weights.grad.sum() > 0


def test_flat_batches_hold_what_varlen_attention_and_decoders_need():
    corpus = Corpus({"chosen_input_ids": [[1, 2, 3], [4]], "rejected_input_ids": [[5], [6, 7]]})
    (batch,) = Loader(corpus, batch_size=2, layout="flat", shuffle=False)
    assert (batch["chosen_max_length_q"], batch["rejected_max_length_k"]) == (3, 2)
    assert "use_cache" not in batch
    mask = segment_mask(batch, False, torch.bool, "rejected_input_ids")
    assert mask[0, 0].int().tolist() == [[1, 0, 0], [0, 1, 1], [0, 1, 1]]
    with pytest.raises(KeyError, match="no 'input_ids'"):
        segment_mask(batch, False, sequence="input_ids")
    (batch,) = Loader(Corpus([[1, 2]]), batch_size=2, layout="flat", objective=CausalLM())
    assert batch["use_cache"] is False


@pytest.mark.parametrize("causal", [False, True])
def test_segment_mask_matches_the_segment_numbers(causal):
    for batch in Loader(
        CORPUS, batch_size=3, max_length=32, layout="packed", seq_idx=True, fixed_shapes=True
    ):
        seen = batch["seq_idx"][:, None, :, None] == batch["seq_idx"][:, None, None, :]
        seen = seen.tril() if causal else seen
        assert torch.equal(segment_mask(dict(batch), causal, torch.bool), seen)
        lowest = torch.finfo(torch.bfloat16).min
        assert torch.equal(
            segment_mask(batch, causal, torch.bfloat16), torch.where(seen, 0, lowest).bfloat16()
        )


def test_segment_mask_refuses_padded_batches_and_integer_dtypes():
    with pytest.raises(ValueError, match="flat and packed"):
        segment_mask(next(iter(Loader(CORPUS, batch_size=2))), True)
    with pytest.raises(ValueError, match="not int64"):
        segment_mask(next(iter(Loader(CORPUS, batch_size=2, layout="flat"))), True, torch.int64)
