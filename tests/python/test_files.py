"""`load` for the formats that go through Arrow, for those that it refuses, and beside a `save`."""

import bz2
import gzip
import json
import lzma
import pickle
import random
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch

import snugbatch
from snugbatch._reading import json_columns


@pytest.fixture(scope="module")
def columns():
    rng = random.Random(0)
    rows = [[rng.randrange(70_000) for _ in range(rng.randrange(9))] for _ in range(60)]
    return {"input_ids": rows, "text": ["some words"] * 60, "label": [rng.randrange(2) for _ in rows]}


@pytest.fixture(scope="module")
def dataset(columns):
    return datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=["no", "yes"]))


def contents(corpus):
    (batch,) = snugbatch.Loader(corpus, batch_size=len(corpus), group_by_length=False, shuffle=False)
    rows = [row[:length] for row, length in zip(batch["input_ids"].tolist(), batch.lengths, strict=True)]
    return rows, batch["labels"].tolist()


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" if record else "\n" for record in records))
    return path


def test_json_lines_in_many_chunks(tmp_path, columns, monkeypatch):
    monkeypatch.setattr(json_columns, "_CHUNK_CHARACTERS", 100)
    records = pa.table(columns).to_pylist()
    records[7] |= {"notes": {"any": ["thing", 1]}, "text": 5}
    corpus = snugbatch.load(write_lines(tmp_path / "x.jsonl", [None, *records, None]))
    assert corpus.columns == ["input_ids", "label"]
    assert contents(corpus) == (columns["input_ids"], columns["label"])


def test_json_types_widen_from_chunk_to_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(json_columns, "_CHUNK_CHARACTERS", 1)
    file = write_lines(
        tmp_path / "x.jsonl", [{"input_ids": [], "label": 1}, {"input_ids": [4], "label": 0.5}]
    )
    assert contents(snugbatch.load(file)) == ([[], [4]], [1.0, 0.5])


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input_ids": [1], "label": None}, "line 3: column 'label' is null"),
        ({"label": 1}, "line 3: column 'input_ids' is null or missing"),
        ({"input_ids": [1], "label": 1, "late": 2}, "line 1: column 'late' is null or missing"),
        ({"input_ids": [1], "label": "n/a"}, "line 3: column 'label' has 'n/a'"),
        ({"input_ids": 1, "label": 1}, "line 3: column 'input_ids' has 1,"),
        ({"input_ids": [2**70], "label": 1}, "line 3: column 'input_ids'"),
        ({"input_ids": [1, None], "label": 1}, "column 'input_ids' has a null in row 1,"),
    ],
)
def test_json_faults_name_the_line_and_column(tmp_path, monkeypatch, chunk, record, message):
    monkeypatch.setattr(json_columns, "_CHUNK_CHARACTERS", chunk)
    good = {"input_ids": [1], "label": 0}
    with pytest.raises(ValueError, match=f"x.jsonl.*{message}"):
        snugbatch.load(write_lines(tmp_path / "x.jsonl", [good, None, record, good]))


def test_parquet_shards_go_in_counting_order(tmp_path, columns, dataset):
    for number in range(12):
        pq.write_table(dataset.data.table.slice(5 * number, 5), tmp_path / f"part-{number}.parquet")
    for name in ("_SUCCESS", "._part-0.parquet"):
        (tmp_path / name).write_text("not a shard")
    corpus = snugbatch.load(tmp_path)
    assert contents(corpus) == (columns["input_ids"], columns["label"])
    assert corpus.label_names == ["no", "yes"]
    assert contents(snugbatch.load(tmp_path / "part-1.parquet"))[0] == columns["input_ids"][5:10]


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("train-1", {"input_ids": [[1], None]}, "train-1.parquet: column 'input_ids' has a null in row 1"),
        ("train-1", {"input_ids": [[1]], "label": [1]}, "train-1.parquet: it has the columns"),
        ("train-1", {"input_ids": [1]}, "train-1.parquet: its columns have other types"),
        ("test-0", {"input_ids": [[1]]}, "several splits, 'test', 'train'"),
        ("eval", {"input_ids": [[1]]}, "several splits, 'eval', 'train'"),
        ("train-eval", {"input_ids": [[1]]}, "several splits, 'train', 'train-eval'"),
        ("more/train-1", {"input_ids": [[1]]}, "also below it"),
    ],
)
def test_shards_that_do_not_belong_together(tmp_path, name, table, message):
    (tmp_path / "more").mkdir()
    pq.write_table(pa.table({"input_ids": [[1], [2]]}), tmp_path / "train-0.parquet")
    pq.write_table(pa.table(table), tmp_path / f"{name}.parquet")
    with pytest.raises(ValueError, match=message):
        snugbatch.load(tmp_path)


def test_unneeded_parquet_columns_are_not_read(tmp_path, columns):
    file = tmp_path / "x.parquet"
    pq.write_table(pa.table(columns), file)
    label = pq.read_metadata(file).row_group(0).column(2)
    with file.open("r+b") as damaged:
        damaged.seek(label.dictionary_page_offset)
        damaged.write(b"\xff" * label.total_compressed_size)
    assert snugbatch.load(file, columns=["input_ids"]).columns == ["input_ids"]
    with pytest.raises(ValueError, match=r"x\.parquet: this cannot be read as Parquet"):
        snugbatch.load(file)


def test_saved_dataset_follows_its_state_file(tmp_path, columns, dataset):
    dataset.save_to_disk(tmp_path, num_shards=3)
    corpus = snugbatch.load(tmp_path)
    assert contents(corpus) == (columns["input_ids"], columns["label"])
    assert corpus.label_names == ["no", "yes"]

    state = json.loads((tmp_path / "state.json").read_text())
    (tmp_path / "state.json").write_text(json.dumps(state | {"_data_files": state["_data_files"][:0:-1]}))
    assert contents(snugbatch.load(tmp_path))[0] == columns["input_ids"][40:] + columns["input_ids"][20:40]
    (tmp_path / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(ValueError, match=r"data-00001-of-00003\.arrow: there is no such file"):
        snugbatch.load(tmp_path)


def test_a_dataset_dict_lists_its_splits(tmp_path, dataset):
    splits = {"train": dataset.with_format("torch", ["input_ids"]), "dev": dataset.select([3, 1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    with pytest.raises(ValueError, match=r"DatasetDict.*/train, .*/dev"):
        snugbatch.load(tmp_path)
    assert snugbatch.load(tmp_path / "train").columns == ["input_ids"]
    assert contents(snugbatch.load(tmp_path / "dev"))[0] == dataset[[3, 1]]["input_ids"]


@pytest.mark.parametrize("name", ["x.jsonl", "x.parquet", "saved"])
def test_columns_are_chosen_and_checked(tmp_path, dataset, name):
    path = tmp_path / name
    {"x.jsonl": dataset.to_json, "x.parquet": dataset.to_parquet, "saved": dataset.save_to_disk}[name](path)
    assert snugbatch.load(path, columns=["label", "input_ids"]).columns == ["label", "input_ids"]
    with pytest.raises(ValueError, match=f"{name}.*no column 'ids', only 'input_ids', 'text', 'label'"):
        snugbatch.load(path, columns=["ids"])
    with pytest.raises(ValueError, match=f"{name}.*column 'text' holds .*string"):
        snugbatch.load(path, columns=["input_ids", "text"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.tsv", "text\na\n", "snugbatch prepare"),
        ("x.jsonl", '{"text": "a"}\n', "snugbatch prepare"),
        ("x.jsonl", "\n", "no example"),
        ("x.parquet", "text", "cannot be read as Parquet"),
        ("x.parquet", None, "no such file"),
    ],
)
def test_files_that_hold_no_tokens(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        snugbatch.load(tmp_path / name)


def test_label_names_survive_a_folder(tmp_path, dataset):
    snugbatch.save(snugbatch.Corpus(dataset), tmp_path / "corpus")
    assert snugbatch.load(tmp_path / "corpus").label_names == ["no", "yes"]
    (tmp_path / "corpus" / "label_names.json").write_text('{"no": 0}')
    with pytest.raises(ValueError, match=r"label_names\.json must hold a list of strings"):
        snugbatch.load(tmp_path / "corpus")


@pytest.mark.parametrize(
    ("content", "message"), [(b'["no", ', "not JSON"), ('["né"]'.encode("cp1252"), "not UTF-8")]
)
def test_unreadable_label_names_are_refused(tmp_path, dataset, content, message):
    snugbatch.save(snugbatch.Corpus(dataset), tmp_path / "corpus")
    (tmp_path / "corpus" / "label_names.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"label_names\.json: this is {message}"):
        snugbatch.load(tmp_path / "corpus")


def version(number):
    """Every file of it says which version it is. Only odd versions have the optional files."""
    columns = {"input_ids": [[number] * (number + 1), [number] * (9 - number)], "label": [number] * 2}
    if number % 2 == 0:
        return snugbatch.Corpus(columns)
    names = datasets.ClassLabel(names=[f"{number}-{label}" for label in range(9)])
    rows = datasets.Dataset.from_dict(columns | {"weight": [number] * 2})
    return snugbatch.Corpus(rows.cast_column("label", names))


def summary(corpus):
    ranges = [(name, corpus.value_range(name)) for name in corpus.columns]
    return ranges, corpus.lengths().tolist(), corpus.label_names


@pytest.mark.parametrize("cached", [False, True])
def test_a_load_beside_saves_gives_one_whole_version(tmp_path, cached):
    versions = [version(number) for number in range(4)]
    expected = [summary(each) for each in versions]
    target, cache = tmp_path / "out" / "corpus", tmp_path / "scans" if cached else None
    snugbatch.save(versions[0], target)

    def keep_saving(corpora):
        for corpus in corpora * 100:
            snugbatch.save(corpus, target)

    with ThreadPoolExecutor() as pool:
        savers = [pool.submit(keep_saving, versions[:2]), pool.submit(keep_saving, versions[2:])]
        while not all(saver.done() for saver in savers):
            assert summary(snugbatch.load(target, cache=cache)) in expected
    assert [saver.exception() for saver in savers] == [None, None]
    assert list(target.parent.iterdir()) == [target]


def test_savers_may_race_to_a_new_folder(tmp_path):
    versions = [version(number) for number in range(4)]
    start = threading.Barrier(len(versions))

    def race(corpus, target):
        start.wait()
        snugbatch.save(corpus, target)

    with ThreadPoolExecutor(len(versions)) as pool:
        for target in (tmp_path / str(number) for number in range(50)):
            list(pool.map(race, versions, [target] * len(versions)))
            assert summary(snugbatch.load(target)) in map(summary, versions)


IDS = np.array([5, 6, 0, 7, 0, 8], np.uint16)
TABLE = pa.table({"input_ids": IDS})


def write_tar(file, form):
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        archive.addfile(tarfile.TarInfo("tokens.bin"))


def write_arrow(file, writer):
    with writer(file, TABLE.schema) as open_writer:
        open_writer.write_table(TABLE)


def write_named_gzip(file):
    with gzip.GzipFile("tokens.bin", "wb", fileobj=file) as packed:
        packed.write(IDS)


OTHER_FORMATS = [
    ("gzip", lambda file: file.write(gzip.compress(IDS))),
    ("gzip", write_named_gzip),
    ("bzip2", lambda file: file.write(bz2.compress(IDS))),
    ("xz", lambda file: file.write(lzma.compress(IDS))),
    ("Zstandard", lambda file: file.write(pa.compress(IDS, "zstd"))),
    ("LZ4", lambda file: file.write(pa.compress(IDS, "lz4"))),
    ("tar", lambda file: write_tar(file, tarfile.PAX_FORMAT)),
    ("tar", lambda file: write_tar(file, tarfile.GNU_FORMAT)),
    ("zip", lambda file: np.savez(file, IDS)),
    ("torch.save", lambda file: torch.save(torch.tensor(IDS), file)),
    ("torch.save", lambda file: torch.save(torch.ones(2), file, _use_new_zipfile_serialization=False)),
    ("pickle", lambda file: pickle.dump(IDS, file, protocol=4)),
    ("pickle", lambda file: pickle.dump(IDS, file, protocol=5)),
    ("safetensors", lambda file: file.write(safetensors.numpy.save({"ids": IDS}))),
    ("Parquet", lambda file: pq.write_table(TABLE, file)),
    ("Arrow file", lambda file: write_arrow(file, pa.ipc.new_file)),
    ("Arrow stream", lambda file: write_arrow(file, pa.ipc.new_stream)),
    ("Megatron", lambda file: file.write(b"MMIDIDX\0\0\1" + bytes(16))),
    ("lit-gpt", lambda file: file.write(b"LITPKDS\1" + bytes(16) + IDS.tobytes())),
    ("litdata", lambda file: file.write(np.array([2, 16, 22, 28], "<u4").tobytes() + IDS.tobytes())),
    ("Git LFS", lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n")),
]


@pytest.mark.parametrize(("name", "write"), OTHER_FORMATS)
def test_other_formats_are_not_read_as_bare_tokens(tmp_path, name, write):
    with (tmp_path / "tokens.bin").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=rf"tokens\.bin is .*{name}.*, not bare tokens; "):
        snugbatch.load(tmp_path / "tokens.bin", end_of_text_id=0, dtype="uint8")


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([0x8B1F, 5, 0], "uint16"),  # Starts like gzip.
        ([65535, 65535, 5, 0], "uint16"),  # Like an Arrow stream.
        ([*b"PAR1 is a gene", 0], "uint8"),
        ([2, 30, 0, 20, 0], "uint32"),  # Like litdata, but its offsets would fall.
    ],
)
def test_tokens_that_only_start_like_another_format_are_read(tmp_path, ids, dtype):
    np.array(ids, dtype).tofile(tmp_path / "tokens.bin")
    assert snugbatch.load(tmp_path / "tokens.bin", end_of_text_id=0, dtype=dtype).lengths().sum() == len(ids)


@pytest.mark.parametrize("form", [".jsonl", ".parquet", ".hf", ".bin", ".idx"])
def test_all_forms_of_sst2_give_equal_batches(data, form):
    names = ["input_ids"] if form in (".bin", ".idx") else ["input_ids", "label"]
    expected = list(snugbatch.Loader(snugbatch.load(data / "sst2_dev", columns=names), batch_size=32))
    found = list(snugbatch.Loader(snugbatch.load(data / f"sst2_dev{form}"), batch_size=32))
    assert len(found) == len(expected) == 28
    for ours, theirs in zip(found, expected, strict=True):
        assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_damage_that_arrow_passes_over_is_refused_by_the_files_name(tmp_path):
    path = tmp_path / "data.parquet"
    table = pa.table({"input_ids": [[1, 2], [3]], "label": [0, 1]})
    pq.write_table(
        table, path, compression="none", use_dictionary=False, store_schema=False, data_page_version="1.0"
    )
    clean = path.read_bytes()
    assert clean[4:6] == b"\x15\x00"  # The type of the first page.
    for damaged in (clean[:5] + b"\x02" + clean[6:], clean.replace(b"label", b"\xffabel")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"data\.parquet"):
            snugbatch.load(path)


def test_a_key_that_is_no_text_is_refused_by_the_files_name(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text(r'{"input_ids": [1, 2], "\ud800label": 1}')
    with pytest.raises(ValueError, match=r"data\.jsonl.*surrogate"):
        snugbatch.load(path)
