"""What `micro_batches` makes of Python's forms of data. The partitions are tested in C++."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pytest
import torch
from examples_at_random import epoch, plain, random_rows

from snugbatch import CausalLM, Corpus, Loader, MaskedLM, Seq2Seq, micro_batches

ROWS = random_rows(40)
DATA = {
    "input_ids": ROWS,
    "advantages": [[token / 4 - 10 for token in row] for row in ROWS],
    "reward": [number / 8 for number in range(40)],
}
FEW = [[5, 6, 7], [8], [9, 10]]
WIDTH = 24

each_layout = pytest.mark.parametrize("layout", ["padded", "flat"])


def laid_out(rows, layout, fill=0, multiple=1):
    """The oracle: these rows as one tensor of a batch."""
    if layout == "flat":
        rows = [list(itertools.chain(*rows))]
    width = -(-max(1, *map(len, rows)) // multiple) * multiple
    paddings = [[fill] * (width - len(row)) for row in rows]
    return [pad + row if layout == "left" else row + pad for row, pad in zip(rows, paddings, strict=True)]


def of(batch, column):
    return [column[number] for number in batch.example_ids.tolist()]


def assert_each_once(parts, count):
    numbers = [number for batch in parts for number in batch.example_ids.tolist() if number >= 0]
    assert sorted(numbers) == list(range(count))


def tensors(side="right", mask_dtype=torch.int64):
    """The padding holds values that would show."""
    ids, advantages = torch.full((40, WIDTH), 99), torch.full((40, WIDTH), torch.nan)
    mask = torch.zeros(40, WIDTH, dtype=mask_dtype)
    for number, row in enumerate(ROWS):
        room = WIDTH - len(row)
        begin = {"right": 0, "left": room, "both": number % (room + 1)}[side]
        cells = number, slice(begin, begin + len(row))
        ids[cells], mask[cells] = torch.tensor(row), 1
        advantages[cells] = torch.tensor(DATA["advantages"][number])
    reward = torch.tensor(DATA["reward"])
    return {"input_ids": ids, "attention_mask": mask, "advantages": advantages, "reward": reward}


def each_row(change):
    return {name: [change(row) for row in column] for name, column in DATA.items()}


def each_tensor(change):
    return {name: change(tensor) for name, tensor in tensors("both").items()}


def jagged():
    columns = each_row(torch.tensor)
    return {
        name: torch.nested.nested_tensor(rows, layout=torch.jagged) if rows[0].ndim else torch.stack(rows)
        for name, rows in columns.items()
    }


def narrowed():
    """Jagged tensors with gaps between their rows."""
    data = tensors("both")
    mask = data.pop("attention_mask")
    for name in ("input_ids", "advantages"):
        data[name] = torch.nested.narrow(data[name], 1, mask.argmax(1), mask.sum(1), layout=torch.jagged)
    return data


def arrow_slice_in_chunks():
    table = pa.table({name: column[-3:] + column for name, column in DATA.items()})
    return pa.concat_tables([table.slice(3, 11), table.slice(14)])


FORMS = {
    "lists": lambda: DATA,
    "records": lambda: [{name: column[number] for name, column in DATA.items()} for number in range(40)],
    "lists of tensors": lambda: each_row(torch.tensor),
    "lists of arrays": lambda: each_row(np.array),
    "jagged": jagged,
    "jagged with gaps": narrowed,
    "arrow": lambda: pa.table(DATA | {"text": ["skipped"] * 40}),
    "arrow slice in chunks": arrow_slice_in_chunks,
    "padded right": tensors,
    "padded left": lambda: tensors("left", torch.bool),
    "padded on both sides": lambda: tensors("both", torch.float32),
    "padded lists": lambda: each_tensor(torch.Tensor.tolist),
    "padded arrays": lambda: each_tensor(torch.Tensor.numpy),
    "reversed arrays": lambda: each_tensor(lambda tensor: tensor.flip(0).numpy()[::-1]),
    "narrow integers": lambda: each_tensor(lambda each: each if each.is_floating_point() else each.byte()),
    "transposed": lambda: each_tensor(lambda tensor: tensor.t().contiguous().t()),
    "strided": lambda: each_tensor(lambda tensor: tensor.repeat_interleave(2, -1)[..., ::2]),
    "slices": lambda: each_tensor(lambda tensor: torch.cat([tensor[:1], tensor])[1:]),
}


@each_layout
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_its_examples(form, layout):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "snugbatch")
        parts = micro_batches(FORMS[form](), max_tokens=64, layout=layout, pad_id=1)
    assert_each_once(parts, 40)
    for batch in parts:
        rows = of(batch, ROWS)
        assert batch["input_ids"].dtype == torch.int64
        assert batch["input_ids"].numel() <= 64
        assert batch["input_ids"].tolist() == laid_out(rows, layout, 1)
        assert batch["advantages"].tolist() == laid_out(of(batch, DATA["advantages"]), layout)
        assert batch["reward"].tolist() == of(batch, DATA["reward"])
        assert batch.lengths.tolist() == [len(row) for row in rows]
        assert (batch.num_examples, batch.num_tokens) == (len(rows), sum(map(len, rows)))
        if layout == "flat":
            assert batch["cu_seq_lens_q"].tolist() == [0, *itertools.accumulate(map(len, rows))]
            assert batch["position_ids"].tolist() == laid_out([range(len(row)) for row in rows], layout)
        else:
            assert batch["attention_mask"].tolist() == laid_out([[1] * len(row) for row in rows], layout)
    assert [batch.ends_step for batch in parts] == [False] * (len(parts) - 1) + [True]


def test_bare_rows_are_input_ids_and_without_a_budget_they_are_one_part():
    for data in (FEW, tuple(FEW), pa.array(FEW), list(map(np.array, FEW)), list(map(torch.tensor, FEW))):
        (batch,) = micro_batches(data)
        assert batch["input_ids"].tolist() == [[5, 6, 7], [8, 0, 0], [9, 10, 0]]
    (batch,) = micro_batches(torch.tensor([[5, 6], [7, 0]]))
    assert batch.lengths.tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_floats_keep_their_dtype_and_leave_the_graph(dtype):
    data = tensors("left")
    vectors = torch.arange(240).view(40, 2, 3).to(dtype)
    data |= {"advantages": data["advantages"].to(dtype).requires_grad_(), "vectors": vectors}
    for batch in micro_batches(data, batch_size=16, pad_values={"advantages": -0.5}):
        assert (batch["advantages"].dtype, batch["advantages"].requires_grad) == (dtype, False)
        assert batch["advantages"].tolist() == laid_out(of(batch, DATA["advantages"]), "padded", -0.5)
        torch.testing.assert_close(batch["vectors"], vectors[batch.example_ids], rtol=0, atol=0)


def test_the_options_for_writing_a_batch_reach_it():
    options = {"padding_side": "left", "pad_to_multiple_of": 4, "mask_dtype": torch.int64, "pad_id": 2}
    (batch,) = micro_batches(FEW, position_offset=2, **options)
    assert plain(batch)["input_ids"] == (torch.int64, [[2, 5, 6, 7], [2, 2, 2, 8], [2, 2, 9, 10]])
    assert plain(batch)["attention_mask"] == (torch.int64, [[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]])
    assert batch["position_ids"][batch["attention_mask"] == 1].tolist() == [2, 3, 4, 2, 2, 3]
    assert "position_ids" in micro_batches(FEW, position_ids=True)[0]
    assert micro_batches(FEW, layout="flat", seq_idx=True)[0]["seq_idx"].tolist() == [[0, 0, 0, 1, 2, 2]]


def test_the_options_for_planning_reach_it():
    def groups(lengths, **options):
        return [batch.lengths.tolist() for batch in micro_batches([[5] * n for n in lengths], **options)]

    assert groups([2, 9, 3, 8], batch_size=np.int64(2)) == [[9, 8], [2, 3]]
    assert groups([4] * 4, max_tokens=16) == [[4] * 4]
    assert groups([4] * 4, max_tokens=16, quadratic_length=4) == [[4, 4], [4, 4]]
    # The long example has a third of the tokens, and more than half of the attention.
    lengths, options = [80] + [20] * 8, {"layout": "flat", "max_tokens": 160}
    assert sorted(groups(lengths, **options)) == [[20] * 6, [80, 20, 20]]
    assert groups(lengths, attention_break_even=1, **options) == [[80], [20] * 8]


def test_columns_chooses_and_a_mask_that_was_not_asked_for_still_marks_the_padding():
    (batch,) = micro_batches(tensors("left") | {"junk": object()}, columns=["input_ids", "reward"])
    assert list(batch) == ["input_ids", "attention_mask", "reward"]
    assert batch["input_ids"].tolist() == laid_out(ROWS, "padded")


def test_columns_leaves_out_the_mask_of_a_column_that_it_leaves_out():
    data = {"input_ids": FEW, "labels": [[1], [2, 3], [4]], "decoder_attention_mask": [[1], [1, 1], [1]]}
    assert Corpus(data, columns=["input_ids"]).columns == ["input_ids"]
    assert list(micro_batches(data, columns=["input_ids"])[0]) == ["input_ids", "attention_mask"]


@each_layout
def test_several_sequences_share_the_budget(layout):
    data = {"chosen_input_ids": ROWS, "rejected_input_ids": ROWS[::-1], "chosen_weights": DATA["advantages"]}
    parts = micro_batches(data, max_tokens=100, layout=layout)
    assert_each_once(parts, 40)
    for batch in parts:
        assert batch["chosen_input_ids"].numel() + batch["rejected_input_ids"].numel() <= 100
        assert batch.lengths_of("rejected_input_ids").tolist() == list(map(len, of(batch, ROWS[::-1])))
        for name, column in data.items():
            assert batch[name].tolist() == laid_out(of(batch, column), layout)


MASKS = [[token % 3 > 0 for token in row] for row in ROWS]
PROMPTS = [len(row) // 2 for row in ROWS]


@pytest.mark.parametrize("layout", ["padded", "left", "flat"])
@pytest.mark.parametrize(
    ("fields", "roles"),
    [
        ({"loss_mask": "mine", "prompt_length": "prompt"}, None),
        ({}, {"mine": "loss_mask", "prompt": "prompt_length"}),
    ],
)
def test_causal_labels_line_up_with_rolled_columns(layout, fields, roles):
    targets = [
        [row[at] if at >= prompt and mask[at] else -100 for at in range(1, len(row))] + [-100]
        for row, mask, prompt in zip(ROWS, MASKS, PROMPTS, strict=True)
    ]
    total = sum(target != -100 for row in targets for target in row)
    parts = micro_batches(
        DATA | {"mine": MASKS, "prompt": PROMPTS},
        roles=roles,
        max_tokens=64,
        objective=CausalLM(shift=True, **fields),
        **({"padding_side": "left"} if layout == "left" else {"layout": layout}),
    )
    for batch in parts:
        assert batch["shift_labels"].tolist() == laid_out(of(batch, targets), layout, -100)
        counted = batch["shift_labels"] != -100
        assert torch.equal(batch["advantages"].roll(-1, 1)[counted], batch["shift_labels"][counted] / 4 - 10)
        assert (batch.num_labels, batch.labels_in_step, batch.examples_in_step) == (counted.sum(), total, 40)
        assert batch.keys().isdisjoint({"mine", "prompt"})
        assert batch.get("use_cache") is (False if layout == "flat" else None)
    assert (parts.labels_in_step, parts.examples_in_step) == (total, 40)


@each_layout
def test_masks_follow_the_seed_and_not_the_parts(layout):
    objective = MaskedLM(4, 100, range(5, 20), probability=0.3)

    def labels(seed, **options):
        parts = micro_batches(tensors("both"), objective=objective, seed=seed, **options)
        assert parts.labels_in_step == sum((batch["labels"] != -100).sum() for batch in parts)
        restored = parts.restore_tokens(batch["labels"] for batch in parts)
        return restored[tensors("both")["attention_mask"] == 1].tolist()

    loader = Loader(
        Corpus(ROWS), batch_size=1, shuffle=False, group_by_length=False, objective=objective, seed=7
    )
    expected = [label for batch in loader for label in batch["labels"][0].tolist()]
    assert labels(7, max_tokens=64, layout=layout) == expected != labels(8, max_tokens=64, layout=layout)
    assert labels(0, batch_size=3, layout=layout) == labels(0)


def test_seq2seq_targets_have_their_own_width():
    targets = random_rows(40, longest=6, seed=1)
    parts = micro_batches({"input_ids": ROWS, "labels": targets}, max_tokens=80, objective=Seq2Seq(3))
    for batch in parts:
        labels = laid_out(of(batch, targets), "padded", -100)
        assert batch["labels"].tolist() == labels
        assert batch["decoder_input_ids"].tolist() == [[3] + [max(n, 0) for n in row[:-1]] for row in labels]
        assert batch["input_ids"].numel() + batch["labels"].numel() <= 80
    assert parts.labels_in_step == sum(map(len, targets))


def test_stored_labels_are_counted():
    parts = micro_batches({"input_ids": FEW, "label": [1, -100, 0]}, batch_size=2)
    assert [batch["labels"].tolist() for batch in parts] == [of(batch, [1, -100, 0]) for batch in parts]
    assert (parts.labels_in_step, parts.examples_in_step) == (2, 3)


@each_layout
@pytest.mark.parametrize("form", ["lists", "padded on both sides"])
@pytest.mark.parametrize(
    ("options", "cut"),
    [
        ({}, lambda row: row[:8]),
        ({"truncation_side": "left"}, lambda row: row[-8:]),
        ({"truncation_keep": 2}, lambda row: row[:6] + row[-2:]),
    ],
)
def test_truncation_cuts_each_column_and_is_counted(layout, form, options, cut):
    parts = micro_batches(
        FORMS[form](),
        max_tokens=16,
        max_length={"input_ids": 8},
        overlong="truncate",
        layout=layout,
        **options,
    )
    assert parts.truncated_tokens == sum(max(len(row) - 8, 0) for row in ROWS)
    for batch, name in itertools.product(parts, ("input_ids", "advantages")):
        rows = [cut(row) if len(row) > 8 else row for row in of(batch, DATA[name])]
        assert batch[name].tolist() == laid_out(rows, layout)


@each_layout
def test_min_batches_splits_before_it_adds_fillers(layout):
    needed = len(micro_batches(DATA, max_tokens=64, layout=layout))
    for least in (1, needed + 1, 40, 43):
        parts = micro_batches(DATA, max_tokens=64, layout=layout, min_batches=least)
        assert len(parts) == max(needed, least)
        assert_each_once(parts, 40)
        assert [batch.num_examples > 0 for batch in parts] == [number < 40 for number in range(len(parts))]
    filler = parts[-1]
    assert [filler[name].tolist() for name in DATA] == [[[0]], [[0]], [0]]
    assert (filler.example_ids.tolist(), filler.lengths.tolist()) == ([-1], [0])
    assert (filler.num_tokens, filler.num_labels, filler.labels_in_step, filler.ends_step) == (0, 0, 40, True)


def test_a_filler_may_attend_but_has_no_label():
    filler = micro_batches(FEW, min_batches=4, attend_fillers=True, objective=CausalLM(), pad_id=1)[3]
    assert [item.tolist() for item in filler.values()] == [[[1]], [[True]], [[-100]]]


@each_layout
def test_an_example_without_tokens_keeps_its_place(layout):
    ids = torch.tensor([[5, 6], [9, 9], [9, 7]])
    for data in ([[5, 6], [], [7]], {"input_ids": ids, "attention_mask": ids != 9}):
        (batch,) = micro_batches(data, layout=layout)
        assert batch["input_ids"].tolist() == laid_out([[5, 6], [], [7]], layout)
        assert (batch.example_ids.tolist(), batch.lengths.tolist()) == ([0, 1, 2], [2, 0, 1])


@each_layout
@pytest.mark.parametrize(
    ("some", "options"),
    [
        ({"input_ids": FEW}, {}),
        ({"input_ids": FEW, "attention_mask": [[1] * len(row) for row in FEW]}, {}),
        ({"input_ids": FEW, "token_type_ids": FEW}, {}),
        ({"input_ids": FEW, "labels": FEW}, {"objective": CausalLM(shift=True)}),
        ({"input_ids": FEW, "mine": FEW}, {"objective": CausalLM(loss_mask="mine")}),
        ({"tokens": FEW, "tags": FEW}, {"roles": {"tokens": "sequence", "tags": "per_token"}}),
        (tensors(), {"objective": CausalLM(shift=True)}),
        (pa.table(DATA), {"roles": {"advantages": "per_token"}}),
    ],
    ids=["ids", "mask", "token types", "labels", "loss mask", "roles", "tensors", "arrow"],
)
def test_no_data_gives_no_parts_or_the_fillers_that_some_data_would(some, options, layout):
    none = some[:0] if isinstance(some, pa.Table) else {name: column[:0] for name, column in some.items()}
    parts = micro_batches(none, max_tokens=64, layout=layout, **options)
    assert (list(parts), parts.labels_in_step, parts.examples_in_step, parts.truncated_tokens) == (
        [],
        0,
        0,
        0,
    )
    filler = micro_batches(some, min_batches=41, layout=layout, **options)[-1]
    assert epoch(micro_batches(none, min_batches=2, layout=layout, **options)) == [plain(filler)] * 2


def test_the_parts_are_a_sequence():
    parts = micro_batches(DATA, batch_size=8)
    expected = epoch(parts)
    assert isinstance(parts, Sequence)
    assert repr(parts) == "MicroBatches(5 parts, device='cpu')"
    for index in (3, 0, -1, -5, np.int64(2), torch.tensor(1)):
        assert plain(parts[index]) == expected[index]
    for some in (slice(None), slice(1, 3), slice(None, None, -2), slice(-2, 99), slice(4, 2)):
        assert epoch(parts[some]) == expected[some]
    assert epoch(reversed(parts)) == expected[::-1]
    assert [epoch(pair) for pair in zip(parts, parts, strict=True)] == [[each] * 2 for each in expected]
    for index in (5, -6):
        with pytest.raises(IndexError, match=f"part {index} was asked for, but there are 5"):
            parts[index]
    with pytest.raises(TypeError, match="'float' object cannot be interpreted as an integer"):
        parts[1.0]


@each_layout
@pytest.mark.parametrize("budget", [None, 64])
def test_a_part_that_is_asked_for_again_is_fresh(layout, budget):
    parts = micro_batches(tensors(), max_tokens=budget, layout=layout)
    expected = epoch(parts)
    for index in [0, 0, *range(len(parts)), *range(len(parts)), -1]:
        batch = parts[index]
        assert plain(batch) == expected[index]
        for tensor in filter(torch.is_tensor, [*batch.values(), batch.example_ids]):
            tensor.fill_(1)


@pytest.mark.parametrize("form", FORMS)
def test_parts_outlive_their_data_and_batches_their_parts(form):
    parts = micro_batches(FORMS[form](), max_tokens=64)
    litter = torch.full((40, WIDTH), -1), np.full((40, WIDTH), -1)  # Would take memory that was freed.
    batches = list(parts)
    del parts, litter
    for batch in batches:
        assert batch["input_ids"].tolist() == laid_out(of(batch, ROWS), "padded")


@pytest.mark.parametrize("name", tensors())
def test_a_tensor_that_was_changed_in_place_is_named(name):
    data = tensors()
    parts = micro_batches(data, max_tokens=64)
    outputs = [batch["input_ids"] for batch in parts]
    data[name][3:5].zero_()
    with pytest.raises(
        RuntimeError, match=f"'{name}' has been changed in place or moved since micro_batches.*clone"
    ):
        parts[0]
    assert parts.restore_tokens(outputs)[3, : len(ROWS[3])].tolist() == ROWS[3]


def test_a_jagged_tensor_that_was_changed_in_place_is_named():
    data = jagged()
    parts = micro_batches(data)
    data["advantages"].mul_(2)
    with pytest.raises(RuntimeError, match="'advantages' has been changed in place"):
        parts[0]


@pytest.mark.parametrize("form", ["padded arrays", "lists of tensors", "lists of arrays", "strided"])
def test_a_change_to_data_that_was_copied_does_not_show(form):
    data = FORMS[form]()
    parts = micro_batches(data)
    for row in data["input_ids"]:
        row += 1
    assert parts[0]["input_ids"].tolist() == laid_out(ROWS, "padded")


def test_data_from_inference_mode_gives_parts_to_train_on():
    with torch.inference_mode():
        parts = micro_batches(tensors(), max_tokens=64)
        parts[0]
    table = torch.zeros(100, requires_grad=True)
    for batch in parts[1:] + parts[:1]:
        (table[batch["input_ids"]] * batch["attention_mask"]).sum().backward()
    assert table.grad.tolist() == [sum(row.count(token) for row in ROWS) for token in range(100)]


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="'loss_mask' is passed on but not applied") as said:
        micro_batches({"input_ids": FEW, "loss_mask": FEW}, objective=CausalLM())
    assert [each.filename for each in said] == [__file__]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_tokens": 2}, "example 0 has 3 tokens but max_tokens is 2; raise it"),
        ({"max_tokens": 3, "pad_to_multiple_of": 2}, "max_tokens is 3, with pad_to_multiple_of 2"),
        ({"max_tokens": 0}, "max_tokens is 0 but must be from 1"),
        ({"max_length": 2}, "example 0 has 3 tokens in 'input_ids' but max_length is 2.*truncate"),
        ({"max_length": {"ids": 2}}, "max_length names 'ids', which is not a sequence"),
        ({"overlong": "truncate"}, "there is no max_length"),
        ({"overlong": "split", "max_length": 2}, "one result for each example, so overlong cannot be split"),
        ({"overlong": "drop", "max_length": 2}, "overlong cannot be drop"),
        ({"layout": "packed"}, "no packed or concatenated layout; use flat"),
        ({"min_batches": -1}, "min_batches is -1 but must be from 0"),
        ({"attention_break_even": 0}, "attention_break_even is 0 but must be from 1"),
        ({"quadratic_length": 4}, "there is no max_tokens"),
        ({"objective": MaskedLM(4, 100)}, "the same masks in every call; give a seed"),
        ({"objective": MaskedLM(4, 8), "seed": 1}, "holds the id 10 but MaskedLM's vocab_size is 8"),
        ({"objective": CausalLM(loss_mask="mine")}, "loss_mask names the column 'mine'"),
        ({"roles": {"tags": "labels"}}, "roles names the column 'tags'"),
        ({"columns": ["ids"]}, "columns names 'ids', but the data has input_ids"),
        ({"device": "meta"}, "runs on cpu and cuda devices, not on meta"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(ValueError, match=f"^snugbatch: .*{words}"):
        micro_batches(FEW, **options)


def masked(*mask):
    return {"input_ids": torch.full((2, 3), 5), "attention_mask": torch.tensor(mask)}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (masked([1, 1, 0], [1, 0, 1]), "'attention_mask' has a hole.* in example 1"),
        (masked([1, 2, 2], [1, 1, 0]), "a value other than 0 and 1, in example 0"),
        (masked([0, 0, 0], [0, 0, 0]), "'attention_mask' is 0 throughout"),
        (masked([1, 1], [1, 0]), "example 0 has 2 values in 'attention_mask' but 3 in 'input_ids'"),
        ({"input_ids": FEW, "tags": [[1, 2, 3], [4], [5]]}, "example 2 has 1 values in 'tags' but 2"),
        ({"input_ids": FEW, "reward": [0.5]}, "'reward' has 1 examples but column 'input_ids' has 3"),
        ({"a_input_ids": FEW, "b_input_ids": [[1], [2] * 8, [3]]}, r"example 1 has 1 \+ 8 tokens"),
        ([[5], [6, -7]], "example 1 has the negative token id -7"),
        ([[5], None], "has a null in row 1"),
        (torch.ones(2, 3), "holds float32, but token ids must be integers"),
        ({"input_ids": FEW, "reward": torch.ones(3).to_sparse()}, "column 'reward' must be a dense tensor"),
        ({"ids": FEW}, "no column is named 'input_ids'"),
        ({"text": ["a", "b"]}, "tokenize it first"),
    ],
)
def test_wrong_data_is_named(data, words):
    with pytest.raises(ValueError, match=f"^snugbatch: .*{words}"):
        micro_batches(data, max_tokens=8)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (Corpus(FEW), {}, "for a corpus, use a Loader"),
        (None, {}, "not from a NoneType"),
        (FEW, {"max_tokens": 2.5}, "max_tokens is 2.5 but must be a 64-bit integer"),
        (FEW, {"objective": "causal"}, "objective is 'causal' but must be CausalLM"),
        (FEW, {"columns": "input_ids"}, "columns takes a list of column names"),
        (FEW, {"roles": ["labels"]}, "roles takes a dict"),
    ],
)
def test_a_wrong_type_is_named(data, options, words):
    with pytest.raises(TypeError, match=f"^snugbatch: .*{words}"):
        micro_batches(data, **options)


def test_data_whose_memory_has_moved_is_not_read():
    ids = torch.full((2, 3), 7)
    parts = micro_batches({"input_ids": ids})
    ids.share_memory_()
    with pytest.raises(RuntimeError, match="'input_ids' has been changed in place or moved"):
        parts[0]


@pytest.mark.parametrize(
    ("labels", "roles"), [(torch.zeros(0).long(), None), ([], {"labels": "per_example"})]
)
def test_a_filler_has_one_label_if_the_examples_would(labels, roles):
    (filler,) = micro_batches({"input_ids": [], "labels": labels}, roles=roles, min_batches=1)
    assert filler["labels"].tolist() == [-100]


def test_a_response_mask_that_is_not_applied_gets_a_warning():
    with pytest.warns(UserWarning, match="'response_mask' is passed on but not applied"):
        micro_batches({"input_ids": [[5, 6]], "response_mask": [[0, 1]]}, objective=CausalLM())


@each_layout
def test_host_lengths_stay_on_the_host(layout):
    parts = micro_batches(FEW, max_tokens=4, min_batches=4, layout=layout, host_lengths=True)
    assert_each_once(parts, len(FEW))
    for batch in parts:
        lengths = [len(FEW[number]) if number >= 0 else 0 for number in batch.example_ids.tolist()]
        assert batch.to("meta").lengths.tolist() == lengths
    assert micro_batches(FEW, layout=layout)[0].to("meta").lengths.is_meta
