import json
import runpy
import sys
from itertools import permutations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from commands import fail, succeed

import snugbatch
from snugbatch import _core
from snugbatch._cli import inspect, strategies


def write(folder, **columns):
    """With the types as given, where `save` would narrow them."""
    folder.mkdir()
    for name, rows in columns.items():
        if isinstance(rows, list):
            np.save(folder / f"{name}.offsets.npy", np.cumsum([0, *map(len, rows)]))
        np.save(folder / f"{name}.npy", np.concatenate(rows) if isinstance(rows, list) else rows)
    return folder


def random_rows(seed, longest=40, count=200):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 30_000, length) for length in rng.integers(1, longest + 1, count)]


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus", input_ids=random_rows(0), label=np.arange(200) % 2)


def facts_of(capsys, *arguments):
    return json.loads(succeed(capsys, "inspect", *arguments, "--json"))


def mates_of(batches):
    return {pair for batch in batches for pair in permutations(set(batch.example_ids.tolist()) - {-1}, 2)}


@pytest.mark.parametrize(
    ("names", "flags", "count"),
    [
        (["input_ids"], [], 8),
        (["input_ids"], ["--max-tokens", "100", "--pad-to-multiple-of", "6", "--num-buckets", "3"], 8),
        (["input_ids"], ["--batch-size", "2", "--max-length", "20", "--overlong", "drop"], 8),
        (["input_ids"], ["--max-length", "30", "--overlong", "truncate", "--pad-to-multiple-of", "8"], 8),
        (["input_ids"], ["--max-length", "512", "--max-tokens", "128"], 8),
        (["input_ids", "labels"], ["--batch-size", "8"], 6),
        (["chosen_input_ids", "rejected_input_ids"], ["--batch-size", "8"], 7),
    ],
)
def test_the_pasted_options_give_the_figures(tmp_path, capsys, names, flags, count):
    folder = write(tmp_path / "corpus", **{name: random_rows(seed) for seed, name in enumerate(names)})
    found = facts_of(capsys, folder, *flags)["strategies"]
    _, options = succeed(capsys, "inspect", folder, *flags).split("Loader(corpus, ...):\n")
    lines = options.splitlines()[:count]
    advice = ("CausalLM()", "segment_mask", "check_separation")
    assert all(each in options for each in advice) == ("layout" in options)
    assert len(found) == count
    for strategy, line in zip(found, lines, strict=True):
        keywords = line.split("  ", 1)[1]
        loader = eval(f"snugbatch.Loader(corpus, {keywords})", globals(), {"corpus": snugbatch.load(folder)})
        first, second = list(loader), list(loader)
        shapes = [tuple(batch[name].shape for name in names) for batch in first]
        cells = sum(shape.numel() for each in shapes for shape in each)
        report = strategy["report"]
        assert (report["batches"], report["shapes"], report["cells"]) == (len(first), len(set(shapes)), cells)
        assert report["efficiency"] == pytest.approx(sum(batch.num_tokens for batch in first) / cells)
        repeated = len(mates_of(first) & mates_of(second)) / len(mates_of(first))
        assert strategy["repeated_batch_mates"] == pytest.approx(repeated), strategy["name"]


def test_json_has_identifiers_and_the_table_prose(corpus, capsys):
    names = (
        "pad_to_longest pad_each_batch group_loosely group_by_length token_budget fixed_shapes flat packed"
    )
    assert [each["name"] for each in facts_of(capsys, corpus)["strategies"]] == names.split()
    assert "batches  shapes  repeated batch-mates\npad to the longest" in succeed(capsys, "inspect", corpus)


def test_length_statistics(tmp_path, capsys):
    rows = [np.ones(length, int) for length in range(100, 0, -1)]
    facts = facts_of(capsys, write(tmp_path / "corpus", input_ids=rows, labels=rows))
    expected = {"tokens": 5050, "mean": 50.5, "min": 1, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    assert (facts["examples"], facts["lengths"]) == (100, {"input_ids": expected})


def test_memory_is_that_of_the_narrowed_corpus(tmp_path, capsys):
    rows = random_rows(0)
    columns = {
        "input_ids": rows,
        "token_type_ids": [np.zeros_like(row) for row in rows],
        "labels": [row + 10_000 * (row % 2) - 100 for row in rows],
        "weight": np.zeros(200, np.float32),
        "tags": np.full((200, 3), -129),
        "id": np.arange(200) << 40,
    }
    folder = write(tmp_path / "corpus", **columns)
    narrowed = snugbatch.Corpus(columns).nbytes
    assert narrowed < snugbatch.load(folder).nbytes / 2
    assert facts_of(capsys, folder)["gpu_bytes"] == {"corpus": narrowed, "planning": 32 * 200}


def test_bare_tokens(tmp_path, capsys):
    np.array([5, 6, 0, 7, 0], np.int32).tofile(tmp_path / "tokens")
    facts = facts_of(capsys, tmp_path / "tokens", "--end-of-text-id", "0", "--dtype", "int32")
    assert (facts["examples"], facts["gpu_bytes"]["corpus"]) == (2, 5 + 3 * 8)


def test_losses_and_samples_are_stated(corpus, capsys, monkeypatch):
    excess = [len(row) - 30 for row in random_rows(0) if len(row) > 30]
    limited = ("inspect", corpus, "--max-length", "30", "--overlong")
    assert f"drops {len(excess)} examples" in succeed(capsys, *limited, "drop")
    assert f"truncates {sum(excess)} tokens" in succeed(capsys, *limited, "truncate")
    assert {
        each["repeated_batch_mates"] for each in facts_of(capsys, *limited[1:], "split")["strategies"]
    } == {None}
    monkeypatch.setattr(strategies, "_MOST_EXAMPLES_COMPARED", 50)
    assert "* Among 50 examples" in succeed(capsys, "inspect", corpus)
    packed = facts_of(capsys, corpus)["strategies"][-1]
    assert (packed["repeated_batch_mates_sample"], packed["report"]["examples"]) == (50, 200)


def test_no_batch_is_made(tmp_path, corpus, capsys, monkeypatch):
    monkeypatch.delattr(snugbatch.Loader, "__iter__")
    rows = [*random_rows(0, count=19_999), np.ones(1_000_000, int)]
    pairs = write(tmp_path / "pairs", chosen_input_ids=rows, rejected_input_ids=[np.ones(2, int)] * 20_000)
    assert facts_of(capsys, pairs)["strategies"][0]["report"]["cells"] == 20_000 * 1_000_002
    packed = facts_of(capsys, corpus, "--max-length", 2**30)["strategies"][-1]
    assert (packed["report"]["cells"], packed["repeated_batch_mates"]) == (2**30, 1)


def test_a_repeated_flag_adds_up_or_is_refused(corpus, capsys):
    assert facts_of(capsys, corpus, "--columns", "input_ids", "--columns", "label")["columns"] == [
        "input_ids",
        "label",
    ]
    overlapping = ("--columns", "input_ids", "label", "--columns", "input_ids")
    assert facts_of(capsys, corpus, *overlapping)["columns"] == ["input_ids"]
    assert "given twice" in fail(capsys, "inspect", corpus, "--batch-size", 8, "--batch-size", 16, status=2)
    assert "batch_size=8" in succeed(capsys, "inspect", corpus, "--batch-size", 8, "--batch-size", 8)


@pytest.mark.parametrize("rows", [[[1]], [[], []]])
def test_the_smallest_corpora(tmp_path, capsys, rows):
    folder = write(tmp_path / "corpus", input_ids=[np.array(row, int) for row in rows])
    assert "group by length" in succeed(capsys, "inspect", folder)


def test_a_launchers_ranks_do_not_count(corpus, capsys, monkeypatch):
    alone = facts_of(capsys, corpus)
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert facts_of(capsys, corpus) == alone


def test_the_plot_keeps_users_text_as_text(tmp_path, capsys):
    name, column = r"$\x{$ <b>&", r"_$\y{$input_ids"
    folder = write(tmp_path / name, input_ids=random_rows(0), **{column: random_rows(1)})
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        baseline = facts_of(capsys, folder, "--plot", tmp_path / "x.svg")["strategies"][0]
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "x.svg").getroot().itertext()}
    padding = f"{1 - baseline['report']['efficiency']:.1%} padding"
    assert {f"{name}: 200 examples", column, "longest 40", "pad to the longest", padding} <= texts


def test_refusals_are_one_line(corpus, tmp_path, capsys, monkeypatch):
    assert "nowhere" in fail(capsys, "inspect", tmp_path / "nowhere")
    assert "max_length is 5" in fail(capsys, "inspect", corpus, "--max-length", "5")
    assert "no column input_ids" in fail(capsys, "inspect", corpus, "--columns", "label")
    assert "--batch-size" in fail(capsys, "inspect", corpus, "--batch-size", "0", status=2)
    assert "needs --max-length" in fail(capsys, "inspect", corpus, "--overlong", "drop", status=2)
    assert "is a folder" in fail(capsys, "inspect", corpus, "--dtype", "int32")
    assert "give --end-of-text-id" in fail(capsys, "inspect", corpus / "label.npy")
    assert ".png" in fail(capsys, "inspect", corpus, "--plot", tmp_path / "x.txt", status=2)
    assert "no folder" in fail(capsys, "inspect", corpus, "--plot", tmp_path / "no" / "x.png")
    monkeypatch.setattr(inspect, "find_spec", lambda name: None)
    assert "snugbatch[plot]" in fail(capsys, "inspect", corpus, "--plot", tmp_path / "x.png")
    assert "required" in fail(capsys, status=2)


@pytest.mark.parametrize(("with_cuda", "words"), [(True, "with CUDA"), (False, "without CUDA")])
def test_the_module_runs_and_names_its_build(capsys, monkeypatch, with_cuda, words):
    monkeypatch.setattr(_core, "WITH_CUDA", with_cuda)
    monkeypatch.setattr(sys, "argv", ["snugbatch", "--version"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("snugbatch", run_name="__main__")
    assert capsys.readouterr().out.startswith(f"snugbatch {snugbatch.__version__}, built {words}")


def test_sst2_agrees_with_figures_from_numpy(data, capsys):
    found = {each["name"]: each for each in facts_of(capsys, data / "sst2_train")["strategies"]}
    for name, efficiency, repeated in (
        ("pad_to_longest", 0.202, 0.00045),
        ("pad_each_batch", 0.332, 0.00045),
        ("group_loosely", 0.929, 0.0052),
    ):
        assert found[name]["report"]["efficiency"] == pytest.approx(efficiency, abs=0.002)
        assert found[name]["repeated_batch_mates"] == pytest.approx(repeated, rel=0.1)
