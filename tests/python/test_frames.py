"""Frames from every source, through every function that batches them. `pad_sequence` is the oracle."""

import copy
import dataclasses
import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from commands import json_lines_of, succeed
from torch.nn.utils.rnn import pad_sequence

import snugbatch
from snugbatch import Corpus, Loader, Seq2Seq

LENGTHS = [5, 1, 9, 0, 4, 9, 2]
EVERYONE = list(range(len(LENGTHS)))
IN_ORDER = {"group_by_length": False, "shuffle": False}
NAME = "input_features"
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64]
SHAPES = [(), (1,), (3,), (2, 8)]


def frames(shape=(3,), dtype=torch.float32, lengths=LENGTHS):
    draw = torch.Generator().manual_seed(0)
    rows = [30 * torch.randn(length, *shape, dtype=torch.float64, generator=draw) for length in lengths]
    if dtype in (torch.bool, torch.uint8):
        rows = [row > 0 if dtype == torch.bool else row.abs() for row in rows]
    return [row.to(dtype) for row in rows]


def padded(rows, **options):
    result = pad_sequence(rows, batch_first=True, **options)
    return result.long() if result.dtype in INTEGERS else result


def mask_of(rows, **options):
    return padded([torch.ones(len(row), dtype=torch.bool) for row in rows], **options)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def assert_holds(batch, rows, name=NAME):
    chosen = [rows[each] for each in batch.example_ids.tolist()]
    assert_equal(batch[name], padded(chosen))
    assert_equal(batch["attention_mask"], mask_of(chosen))


def assert_batches(corpus, rows, name=NAME):
    for batch in Loader(corpus, batch_size=4):
        assert_holds(batch, rows, name)
    assert_holds(snugbatch.pad_examples(corpus, [2, 0, 2]), rows, name)


def assert_parts(data, rows, name=NAME, **options):
    parts = snugbatch.micro_batches(data, batch_size=4, **options)
    for batch in parts:
        assert_holds(batch, rows, name)
    assert_equal(parts.restore_tokens([batch[name] for batch in parts]), padded(rows))


def lists(rows):
    return [row.tolist() for row in rows]


KEEP_DTYPE = {
    "tensors": lambda rows: {NAME: rows},
    "arrays": lambda rows: {NAME: [row.numpy() for row in rows]},
    "records": lambda rows: [{NAME: row.numpy()} for row in rows],
    "jagged": lambda rows: {NAME: torch.nested.nested_tensor(rows, layout=torch.jagged)},
    "padded": lambda rows: {NAME: pad_sequence(rows, batch_first=True), "attention_mask": mask_of(rows)},
}
OF_LISTS = {
    "lists": lambda rows: {NAME: lists(rows)},
    "bare empty tensor": lambda rows: {NAME: [row if len(row) else torch.tensor([]) for row in rows]},
    "bare empty array": lambda rows: {NAME: [row.numpy() if len(row) else np.array([]) for row in rows]},
    "padded lists": lambda rows: {NAME: lists(padded(rows)), "attention_mask": lists(mask_of(rows).long())},
    "padded arrays": lambda rows: {NAME: list(padded(rows).numpy()), "attention_mask": mask_of(rows).numpy()},
    "arrow": lambda rows: pa.table({NAME: pa.chunked_array([lists(rows[:3]), lists(rows)[3:]])}),
    "arrow slice": lambda rows: pa.table({NAME: lists(rows + rows)}).slice(len(rows)),
    "dataset": lambda rows: datasets.Dataset.from_dict({NAME: lists(rows[::-1])}).select(EVERYONE[::-1]),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("source", KEEP_DTYPE)
def test_frames_equal_pad_sequence_in_every_dtype(source, dtype):
    if dtype == torch.bfloat16 and source in ("arrays", "records"):
        return  # NumPy has none.
    for shape in SHAPES:
        rows = frames(shape, dtype)
        data = KEEP_DTYPE[source](rows)
        assert_batches(Corpus(data), rows)
        assert_parts(data, rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
@pytest.mark.parametrize("source", OF_LISTS)
def test_other_sources(source, dtype):
    for shape in SHAPES:
        rows = frames(shape, dtype)
        data = OF_LISTS[source](rows)
        assert_batches(Corpus(data), rows)
        assert_batches(Corpus(data, columns=[NAME]), rows)
        assert_parts(data, rows)


def test_arrows_types_of_arrays():
    rows = frames((2, 8))
    features = datasets.Features({NAME: datasets.Array3D((None, 2, 8), "float32")})
    filled = [row for row in rows if len(row)]
    assert_batches(Corpus(datasets.Dataset.from_dict({NAME: lists(filled)}, features)), filled)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(torch.cat(rows).numpy())
    assert_batches(Corpus({NAME: pa.ListArray.from_arrays(np.cumsum([0, *LENGTHS]), tensors)}), rows)


@pytest.mark.parametrize("lengths", [LENGTHS, [4, 4, 4], [4]], ids=str)
@pytest.mark.parametrize("source", ["tensors", "arrays", "padded", "lists"])
def test_a_role_makes_any_column_frames_even_if_they_have_one_length(source, lengths):
    for shape in SHAPES:
        rows = frames(shape, torch.float32 if source == "lists" else torch.float16, lengths)
        data = (KEEP_DTYPE | OF_LISTS)[source](rows)
        data["mel"] = data.pop(NAME)
        assert_holds(Loader(Corpus(data, roles={"mel": "sequence"}), batch_size=9).next(), rows, "mel")
        assert_parts(data, rows, "mel", roles={"mel": "sequence"})


def test_features_of_one_shape_and_doubles_beside_tokens_stay_as_they_were():
    features, weights = [np.ones((2, 3))] * 2, [np.ones(1), np.ones(2)]
    corpus = Corpus({"input_ids": [[5], [6, 7]], NAME: features, "input_values": weights})
    assert corpus.roles == {"input_ids": "sequence", NAME: "per_example", "input_values": "per_token"}
    batch = Loader(corpus, batch_size=2).next()
    assert batch[NAME].dtype == batch["input_values"].dtype == torch.float32


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_corpus_of_frames_is_pickled_saved_and_joined(tmp_path, dtype):
    for shape in SHAPES:
        rows = frames(shape, dtype)
        corpus = Corpus({NAME: rows})
        assert_batches(pickle.loads(pickle.dumps(corpus)), rows)
        joined = snugbatch.concat([corpus, Corpus({NAME: rows[1:3]})])
        for batch in Loader(joined, batch_size=4):
            assert_holds(batch, rows + rows[1:3])
        assert_batches(joined.to("cpu"), rows + rows[1:3])
        if dtype != torch.bfloat16:  # A .npy file has no name for it.
            snugbatch.save(corpus, tmp_path / "saved")
            assert_batches(snugbatch.load(tmp_path / "saved"), rows)


@pytest.mark.parametrize("name", [NAME, "mel"])
@pytest.mark.parametrize("file", ["x.jsonl", "x.parquet", "saved"])
def test_files_of_frames_are_loaded_prepared_and_inspected(tmp_path, capsys, file, name):
    path, flags = tmp_path / file, ("--role", "mel=sequence") if name == "mel" else ()
    for shape in SHAPES:
        rows = frames(shape)
        data = {name: lists(rows), "labels": [[7] * (1 + each % 3) for each in EVERYONE]}
        if file == "x.jsonl":
            path.write_text(json_lines_of(**data))
        elif file == "x.parquet":
            pq.write_table(pa.table(data), path)
        else:
            datasets.Dataset.from_dict(data).save_to_disk(path)
            capsys.readouterr()
        assert_batches(snugbatch.load(path, columns=[name]).with_roles({name: "sequence"}), rows, name)
        assert "Seq2Seq" in succeed(capsys, "prepare", path, "-o", tmp_path / "out", *flags)
        assert_batches(snugbatch.load(tmp_path / "out", columns=[name]), rows, name)
        for arguments in ([path, *flags], [tmp_path / "out"]):
            facts = json.loads(succeed(capsys, "inspect", *arguments, "--json"))
            assert {key: each["tokens"] for key, each in facts["lengths"].items()} == {name: 30, "labels": 13}


def test_inspect_counts_the_stored_padding_of_frames(tmp_path, capsys):
    snugbatch.save(Corpus(KEEP_DTYPE["padded"](frames())), tmp_path / "padded")
    printed = succeed(capsys, "inspect", tmp_path / "padded")
    assert "leave out 33 of its 63 tokens" in printed
    assert 'layout="packed"' in printed


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([torch.zeros(2, 3), torch.zeros(4, 3), torch.zeros(2, 5)], r"\(2, 3\), but row 2 has \(2, 5\)"),
        ([torch.zeros(80, 3), torch.zeros(80, 4)], r"row 1 has \(80, 4\).* put time first"),
        ([torch.zeros(1, 3), torch.zeros(1, 4)], r"squeeze a waveform of shape \[1, T\]"),
        ([[[0.5, 0.5]], [[0.5]]], r"squeeze a waveform of shape \[1, T\]"),
        ([np.zeros((2, 3)), np.zeros((4, 3)), np.zeros((2, 5))], r"\(2, 3\), but row 2 has \(2, 5\)"),
        ([[[1.0, 2.0]], [], [[1.0, 2.0], [3.0]]], "2 values in row 0 but 1 in row 2"),
        ([[[[1], [2]]], [[[1], [2, 3]]]], "1 values in row 0 but 2 in row 1"),
        ([np.zeros((2, 3)), np.zeros(4)], r"\(2, 3\), but row 1 has \(4,\)"),
        ([[[1.0]], [[None]]], "null in row 1"),
    ],
)
def test_frames_of_unequal_shape_are_refused_with_the_example(rows, message):
    for function in (Corpus, snugbatch.micro_batches):
        with pytest.raises(ValueError, match=f"'{NAME}' .*{message}"):
            function({NAME: rows})


def test_corpora_with_other_frames_are_not_joined():
    with pytest.raises(ValueError, match=r"x 3.*x 1|x 1.*x 3"):
        snugbatch.concat([Corpus({NAME: frames((3,))}), Corpus({NAME: frames((1,))})])


@pytest.mark.parametrize("side", ["right", "left"])
def test_aligned_vectors_are_cut_and_padded_with_their_tokens(side):
    teacher, ids = frames((4,), torch.float16), [list(range(1, 1 + length)) for length in LENGTHS]
    options = {"max_length": 4, "overlong": "truncate", "truncation_side": "left", "padding_side": side}
    expected = padded([row[-4:] for row in teacher], padding_side=side)
    as_lists = {"input_ids": ids, "teacher": teacher}
    as_arrays = {
        "input_ids": padded([torch.tensor(row).long() for row in ids]),
        "teacher": padded(teacher),
        "attention_mask": mask_of(teacher),
    }
    for data, roles in [(as_lists, {}), (as_arrays, {"teacher": "per_token"})]:
        batch = Loader(Corpus(data, roles=roles), batch_size=9, **IN_ORDER, **options).next()
        assert_equal(batch["teacher"], expected)
        assert_equal(snugbatch.micro_batches(data, roles=roles, **options)[0]["teacher"], expected)


LAYOUTS = [{}, {"padding_side": "left"}, {"layout": "flat"}, {"layout": "packed", "max_length": 12}]


@pytest.mark.parametrize("options", LAYOUTS, ids=str)
def test_frames_are_unpadded_and_masked_as_ids_are(options):
    rows = frames((2, 8))
    corpora = Corpus({NAME: rows}), Corpus([[1] * length for length in LENGTHS])
    for batch, of_ids in zip(*(Loader(each, batch_size=3, **options) for each in corpora), strict=True):
        for row, number in zip(batch.unpad(batch[NAME]).unbind(), batch.example_ids, strict=True):
            assert_equal(row, rows[number])
        ours, theirs = (snugbatch.block_mask(each, True, block_size=2) for each in (batch, of_ids))
        assert_equal(ours.to_dense(), theirs.to_dense())
        if "layout" in options:
            assert_equal(snugbatch.segment_mask(batch, False), snugbatch.segment_mask(of_ids, False))


def test_frames_are_the_default_sequence_beside_a_decoders_ids():
    corpus = Corpus({NAME: frames(), "labels": [[7]] * len(LENGTHS)})
    assert corpus.lengths().tolist() == LENGTHS
    batch = Loader(corpus, batch_size=9, objective=Seq2Seq(decoder_start_id=0)).next()
    assert snugbatch.block_mask(batch, causal=False).seq_lengths == (9, 9)
    with pytest.raises(KeyError, match=f"'decoder_input_ids' is not a sequence; .* {NAME}, labels"):
        snugbatch.block_mask(batch, causal=True, sequence="decoder_input_ids")


def test_the_default_sequence_of_a_mask_is_that_of_lengths():
    corpus = Corpus({NAME: frames(), "text_input_ids": [[7]] * len(LENGTHS)})
    batch = Loader(corpus, batch_size=9, layout="flat").next()
    assert snugbatch.segment_mask(batch, causal=False).shape[-1] == batch.lengths.sum()


class Attention(torch.nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, self.table, self.project = how, torch.nn.Embedding(256, 4), torch.nn.Linear(3, 4)

    def forward(self, input_features, attention_mask=None, **_):
        states = {
            "floats": lambda: self.project(input_features),
            "codes": lambda: self.table(input_features).sum(2),
            "codebooks": lambda: sum(map(self.table, input_features.unbind(2))),
        }[self.how]()[:, None]
        return torch.nn.functional.scaled_dot_product_attention(states, states, states, attention_mask)[:, 0]


@pytest.mark.parametrize("how", ["floats", "codes", "codebooks"])
@pytest.mark.parametrize("examples", [1, 7])
def test_check_separation_traces_frames(how, examples):
    rows = [row / 30 for row in frames()] if how == "floats" else frames(dtype=torch.uint8)
    batch = Loader(Corpus({NAME: rows}), batch_size=examples, layout="flat", shuffle=False).next()
    with pytest.raises(ValueError, match=r"see each other .* attention_mask=snugbatch.segment_mask"):
        snugbatch.check_separation(Attention(how), batch)
    batch["attention_mask"] = snugbatch.segment_mask(batch, causal=False)
    snugbatch.check_separation(Attention(how), batch)


def test_each_sequence_has_a_budget_a_multiple_and_a_report():
    corpus = Corpus({NAME: frames(), "labels": [[7] * (1 + each % 3) for each in EVERYONE]})
    budgets = {NAME: np.int64(24), "labels": 6}
    loader = Loader(corpus, max_tokens=budgets, pad_to_multiple_of={NAME: 4}, objective=Seq2Seq())
    shapes = {name: [batch[name].shape[:2] for batch in loader] for name in budgets}
    assert all(shape.numel() <= budgets[name] for name in budgets for shape in shapes[name])
    assert all(width % 4 == 0 for _, width in shapes[NAME])
    report = pickle.loads(pickle.dumps(loader.report()))
    cells = sum(shape.numel() for shape in shapes["labels"])
    assert report.sequences["labels"] == snugbatch.SequenceReport(13, cells, 13 / cells)
    assert NAME in str(report)


def test_a_transcripts_negative_padding_is_no_part_of_its_length():
    corpus = Corpus({NAME: [torch.ones(20, 4), torch.ones(30, 4)], "labels": [[8, -100, -100], [5, 6, -100]]})
    batch = Loader(corpus, batch_size=2, objective=Seq2Seq(), **IN_ORDER).next()
    assert batch.lengths_of("labels").tolist() == [1, 2]
    assert batch["labels"].tolist() == [[8, -100], [5, 6]]


def test_host_lengths_stay_on_the_host():
    rows, labels = frames(), [[7] * (1 + each % 3) for each in EVERYONE]
    options = {"batch_size": 8, "fixed_shapes": True, "objective": Seq2Seq(), "host_lengths": True}
    batch = Loader(Corpus({NAME: rows, "labels": labels}), **options, **IN_ORDER).next()
    copies = [batch, batch.copy(), copy.deepcopy(batch), pickle.loads(pickle.dumps(batch)), batch.to("cpu")]
    for each in [*copies, batch.to("meta"), pickle.loads(pickle.dumps(batch)).to("meta")]:
        assert_equal(each.lengths, torch.tensor([*LENGTHS, 0]))
        assert each.lengths_of("labels").tolist() == [*map(len, labels), 0]
    for each in copies:
        assert_equal(each.unpad(each[NAME], NAME).values(), torch.cat(rows))
    with pytest.raises(KeyError, match="not a sequence"):
        batch.lengths_of("tags")
    assert Loader(Corpus({NAME: rows}), batch_size=8).next().to("meta").lengths.is_meta


@pytest.mark.parametrize("stored", [False, True])
def test_the_role_of_audio_follows_a_rename(tmp_path, stored):
    """Release 0.1 passed these on beside token ids, which a program could name afterwards."""
    data = {"genes": [[1, 2], [3]], "input_values": [[4, 5], [6]], "input_features": [[0.5] * 3] * 2}
    corpus = snugbatch.concat([snugbatch.Corpus(data)] * 2)
    if stored:
        snugbatch.save(corpus, tmp_path / "corpus")
        corpus = snugbatch.load(tmp_path / "corpus")
    roles = corpus.rename({"genes": "input_ids"}).roles
    assert roles == {"input_ids": "sequence", "input_values": "per_token", "input_features": "per_example"}


def test_vectors_of_one_shape_get_a_warning():
    corpus = snugbatch.Corpus({"input_ids": [[1, 2, 3]] * 2, "top": [torch.zeros(3, 4)] * 2})
    with pytest.warns(UserWarning, match="'top' is as wide as 'input_ids'.* role per_token"):
        snugbatch.Loader(corpus, batch_size=2)


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"max_tokens": 70_000}])
def test_streaming_charges_each_sequence_its_own_bytes(size):
    data = {"input_ids": [[1, 2, 3]] * 8, "top": [torch.zeros(3, 1000)] * 8}
    data["input_values"] = [torch.zeros(16_000 + i) for i in range(8)]
    corpus = snugbatch.Corpus(data, roles={"top": "per_token"})
    assert snugbatch.Loader(corpus, stream_bytes=2**20, **size).next().num_examples == 4


def test_a_report_of_several_sequences_survives_json():
    corpus = snugbatch.Corpus({"a_input_ids": [[1], [2, 3]], "b_input_ids": [[4], [5]]})
    report = snugbatch.Loader(corpus, batch_size=2).report()
    again = snugbatch.Report(**json.loads(json.dumps(dataclasses.asdict(report))))
    assert (again, str(again)) == (report, str(report))
