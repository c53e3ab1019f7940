import copy
import pickle
import sys
from types import ModuleType

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from examples_at_random import epoch, examples, random_rows

from snugbatch import Corpus, Loader, Seq2Seq, concat

ROWS = random_rows(40)
LABELS = [len(row) % 3 for row in ROWS]
RECORDS = [{"input_ids": row, "label": label} for row, label in zip(ROWS, LABELS, strict=True)]
EXPECTED = [{"input_ids": row, "labels": label} for row, label in zip(ROWS, LABELS, strict=True)]
TABLE = pa.table({"text": [str(row) for row in ROWS], "input_ids": ROWS, "label": LABELS})


def with_rows(rows):
    return {"input_ids": rows, "label": LABELS}


FORMS = {
    "lists": lambda: with_rows(ROWS),
    "tuples": lambda: with_rows(tuple(map(tuple, ROWS))),
    "generator": lambda: with_rows(row for row in ROWS),
    "arrays": lambda: with_rows([np.array(row, np.uint16) for row in ROWS]),
    "mixed arrays": lambda: with_rows([np.array(row, ("<i8", ">i4")[len(row) % 2]) for row in ROWS]),
    "object array": lambda: with_rows(np.array(ROWS, dtype=object)),
    "tensors": lambda: {"input_ids": list(map(torch.tensor, ROWS)), "label": list(torch.tensor(LABELS))},
    "nested tensor": lambda: with_rows(torch.nested.nested_tensor(ROWS, layout=torch.jagged)),
    "strided labels": lambda: {"input_ids": ROWS, "label": np.repeat(LABELS, 2).astype(">i2")[::2]},
    "records": lambda: RECORDS,
    "torch dataset": lambda: torch.utils.data.Subset(RECORDS, range(len(RECORDS))),
    "table": lambda: TABLE,
    "record batch": lambda: TABLE.to_batches()[0],
    "chunks": lambda: pa.concat_tables([TABLE.slice(0, 7), TABLE.slice(7, 0), TABLE.slice(7)]),
    "slice": lambda: pa.concat_tables([TABLE.slice(3), TABLE, TABLE]).combine_chunks().slice(37, 40),
    "large list": lambda: with_rows(pa.array(ROWS, pa.large_list(pa.int32()))),
    "list view": lambda: with_rows(pa.array(ROWS, pa.list_view(pa.int32()))),
    "run ends": lambda: {"input_ids": ROWS, "label": pc.run_end_encode(pa.array(LABELS))},
    "series": lambda: dict(pd.DataFrame(RECORDS).items()),
    "dictionary": lambda: {"input_ids": ROWS, "label": pa.array(LABELS).dictionary_encode()},
    "data frame": lambda: pd.DataFrame(RECORDS, index=np.arange(40) ** 2),
    "dataset": lambda: datasets.Dataset(TABLE),
    "dataset columns": lambda: with_rows(datasets.Dataset(TABLE)["input_ids"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_data_is_the_same_corpus(form):
    corpus = Corpus(FORMS[form]())
    assert (len(corpus), corpus.columns) == (40, ["input_ids", "label"])
    assert examples(corpus) == EXPECTED


def test_bare_rows_are_input_ids():
    assert examples(Corpus(ROWS)) == [{"input_ids": row} for row in ROWS]
    assert Corpus(torch.ones(3, 4, dtype=torch.int32)).lengths().tolist() == [4, 4, 4]


@pytest.mark.parametrize("empty", [[], np.array([]), torch.tensor([])])
def test_an_empty_row_has_no_say_in_the_type(empty):
    row = {list: list, np.ndarray: np.array, torch.Tensor: torch.tensor}[type(empty)]([1, 2])
    assert Corpus([empty, row]).lengths().tolist() == [0, 2]
    assert Corpus([empty, empty]).lengths().tolist() == [0, 0]


def test_no_examples():
    assert list(Loader(Corpus([]), batch_size=2)) == []


def test_the_corpus_is_a_copy():
    ids = np.full((2, 3), 200, np.uint8)
    corpus = Corpus(ids)
    ids[:] = 0
    assert corpus.value_range("input_ids") == (200, 200)


CHANGES = {
    "select": lambda data: data.select([5, 5, 39, 0]),
    "range": lambda data: data.select(range(10, 30)),
    "filter": lambda data: data.filter(lambda row: row["label"] == 1),
    "shuffle": lambda data: data.shuffle(seed=1),
    "chain": lambda data: (
        datasets.concatenate_datasets([data.shuffle(seed=2), data]).shard(3, 1).sort("label")
    ),
    "torch format": lambda data: data.shuffle(seed=3).with_format("torch"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_keeps_its_own_rows_and_order(change):
    changed = CHANGES[change](datasets.Dataset(pa.concat_tables([TABLE.slice(0, 9), TABLE.slice(9)])))
    expected = [{"input_ids": row["input_ids"], "labels": row["label"]} for row in changed.with_format(None)]
    assert examples(Corpus(changed)) == expected


def test_no_python_runs_for_each_row_of_a_dataset():
    def lines_run(count):
        shuffled = datasets.Dataset.from_dict({"input_ids": random_rows(count)}).shuffle(seed=0)
        events = []

        def trace(*_):
            events.append(None)
            return trace

        sys.settrace(trace)
        try:
            Corpus(shuffled)
        finally:
            sys.settrace(None)
        return len(events)

    assert lines_run(5000) < lines_run(50) + 500


def test_a_dataset_format_chooses_columns_and_a_transform_is_refused():
    data = datasets.Dataset(TABLE)
    assert Corpus(data.with_format("torch", columns=["input_ids"])).columns == ["input_ids"]
    with pytest.raises(ValueError, match="transform"):
        Corpus(data.with_transform(lambda rows: rows))
    with pytest.raises(TypeError, match=r"choose one split.*train, test"):
        Corpus(datasets.DatasetDict(train=data, test=data))
    with pytest.raises(TypeError, match="IterableDataset"):
        Corpus(data.to_iterable_dataset())


def test_label_names_follow_the_labels():
    data = datasets.Dataset(TABLE).cast_column("label", datasets.ClassLabel(names=["a", "b", "c"]))
    corpus = Corpus(data.shuffle(seed=0))
    assert corpus.label_names == concat([corpus, corpus]).to("cpu").label_names == ["a", "b", "c"]
    assert corpus.select(["input_ids"]).label_names is None
    other = Corpus(datasets.Dataset(TABLE).cast_column("label", datasets.ClassLabel(names=["c", "b", "a"])))
    with pytest.raises(ValueError, match=r"same label_names.*corpus 1"):
        concat([corpus, other])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"input_ids": [[1], None, [2]]}, "'input_ids' has a null in row 1"),
        ({"input_ids": [[1], [], [2, 3], [None, 4]]}, "'input_ids' has a null in row 3"),
        ({"input_ids": [[1], [2]], "label": [None, None]}, "'label' has a null in row 0"),
        ([{"input_ids": [1], "label": 1}, {"input_ids": [2]}], "'label' has a null in row 1"),
        (pa.table({"input_ids": pa.chunked_array([[[1], [2]], [[3], [4, None]]])}), "null in row 3"),
        ({"input_ids": [[1], [2]], "label": np.ma.array([1, 2], mask=[0, 1])}, "'label' has a null in row 1"),
        ({"input_ids": [np.ma.array([1, 2], mask=[0, 1])]}, "'input_ids' has a null in row 0"),
        (pd.DataFrame({"input_ids": [[1], [2]], "label": [1, None]}), "'label' has a null in row 1"),
        ({"input_ids": [[1]], "score": [1e300]}, "'score' holds 1e.300, beyond float32"),
        ({"input_ids": [[1], [2]], "label": [torch.tensor(1), torch.tensor(0.5)]}, "mixes tensors"),
        ({"input_ids": [[1], [2]], "label": ["yes", "no"]}, "'label' holds string"),
        ({"input_ids": ["a b", "c"]}, "'input_ids' holds string"),
        ({"text": ["a b", "c"]}, "tokenize it first"),
        ({"input_ids": [[1], [2.5]]}, "token ids must be integers"),
        ({"input_ids": [[1], [2, -3]]}, "example 1 has the negative token id -3"),
        ({"input_ids": [[1], ["a"]]}, "'input_ids' does not hold numbers of one kind"),
        ({"input_ids": [[2**70]]}, "'input_ids' does not hold numbers"),
        ({"input_ids": [1, 2]}, "must be ragged"),
        ({"input_ids": [[[1], [2]]]}, "for vectors of codes, declare its role to be sequence"),
        ({"input_ids": [[1], [2]], "label": [1]}, "'label' has 1 examples"),
        ({"input_ids": [[1]], "label": 1}, "needs an entry for each example"),
        ({"input_ids": [[1]], "phase": np.array([1j])}, "'phase' has the unsupported dtype complex128"),
        ({"input_ids": [torch.tensor([1]), [2]]}, "row 1 is list"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(ValueError, match=message):
        Corpus(data)


def test_a_null_in_a_row_that_was_filtered_out_is_no_error():
    data = datasets.Dataset.from_dict({"input_ids": [[1], None, [2, 3]]})
    assert Corpus(data.filter(lambda row: row["input_ids"] is not None)).lengths().tolist() == [1, 2]


def test_columns_chooses_and_orders():
    assert Corpus(TABLE, columns=["label", "input_ids"]).columns == ["label", "input_ids"]
    with pytest.raises(ValueError, match="'tags', but the data has text, input_ids, label"):
        Corpus(TABLE, columns=["tags"])
    with pytest.raises(ValueError, match="'text' holds string"):
        Corpus(TABLE, columns=["input_ids", "text"])


def test_a_stored_mask_gives_way_to_the_loaders_own():
    rows = [[1, 2], [3]]
    (batch,) = Loader(
        Corpus({"input_ids": rows, "attention_mask": [[1, 1], [1]]}), batch_size=2, shuffle=False
    )
    assert batch["attention_mask"].tolist() == [[True, False], [True, True]]


def test_rows_of_one_length_are_per_token_only_where_a_sequence_has_that_length():
    corpus = Corpus(
        {
            "input_ids": np.ones((2, 3), int),
            "token_type_ids": np.zeros((2, 3), int),
            "labels": [[0.0, 1.0], [1.0, 1.0]],
            "image": [[[1, 2]] * 3] * 2,
            "weights": np.ones((2, 5)),
        }
    )
    (batch,) = Loader(corpus, batch_size=2, pad_to_multiple_of=4)
    assert {name: (*item.shape, item.dtype) for name, item in batch.items() if "mask" not in name} == {
        "input_ids": (2, 4, torch.int64),
        "token_type_ids": (2, 4, torch.int64),
        "labels": (2, 2, torch.float32),
        "image": (2, 3, 2, torch.int64),
        "weights": (2, 5, torch.float64),
    }


@pytest.mark.parametrize("name", ["labels", "token_type_ids"])
def test_a_padded_matrix_beside_unpadded_ids_is_refused(name):
    corpus = Corpus({"input_ids": [[1, 2, 3], [4, 5]], name: np.array([[0, 1, 1], [0, 1, -100]])})
    with pytest.raises(ValueError, match=f"example 1 has 3 values in '{name}' but 2"):
        Loader(corpus, batch_size=2)


def test_label_and_arrow_tensors_are_per_example():
    images = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3))
    corpus = Corpus({"input_ids": [[1, 2, 3]] * 2, "label": [[0, 1, 1]] * 2, "image": images})
    assert examples(corpus, max_length=2, overlong="truncate")[1] == {
        "input_ids": [1, 2],
        "labels": [0, 1, 1],
        "image": [[6, 7, 8], [9, 10, 11]],
    }


def test_targets_of_one_length_stay_a_sequence():
    data = {"input_ids": [[1, 2, 3], [4]], "labels": [[7, 1], [8, 1]]}
    assert [each["labels"] for each in examples(Corpus(data), objective=Seq2Seq())] == data["labels"]


def test_select_rename_concat_and_facts():
    corpus = Corpus(RECORDS)
    assert examples(corpus.select(["input_ids"])) == [{"input_ids": row} for row in ROWS]
    assert corpus.rename({"label": "topic"}).columns == ["input_ids", "topic"]
    assert examples(concat([corpus, corpus])) == EXPECTED * 2
    assert corpus.lengths().tolist() == [len(row) for row in ROWS]
    assert corpus.nbytes == sum(map(len, ROWS)) + 8 * 41 + 40
    assert repr(corpus) == "Corpus(40 examples, columns=['input_ids', 'label'], device='cpu')"
    with pytest.raises(TypeError, match="`indices` chooses examples"):
        corpus.select(range(3))
    with pytest.raises(ValueError, match="not integers"):
        Corpus({"input_ids": [[1]], "score": [0.5]}).value_range("score")
    with pytest.raises(ValueError, match="not on meta"):
        corpus.to("meta")


def test_a_corpus_survives_pickling():
    features = torch.randn(40, 2).bfloat16()
    part = Corpus({"input_ids": ROWS, "label": LABELS, "features": features})
    corpus = concat([part, part])
    assert epoch(Loader(pickle.loads(pickle.dumps(corpus)), batch_size=7)) == epoch(
        Loader(corpus, batch_size=7)
    )
    assert copy.deepcopy(corpus) is corpus


@pytest.mark.parametrize("package", ["datasets", "pandas"])
@pytest.mark.parametrize("module", [None, ModuleType("own")], ids=["blocked", "another of that name"])
def test_optional_packages_need_not_be_what_their_names_say(monkeypatch, package, module):
    monkeypatch.setitem(sys.modules, package, module)
    assert Corpus({"input_ids": [[1, 2], [3]], "label": np.arange(2)}).lengths().tolist() == [2, 1]
