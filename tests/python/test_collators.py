"""Our batches beside those of the installed transformers, for the same examples."""

import random

import pytest
import torch
import transformers
from examples_at_random import random_rows

from snugbatch import CausalLM, Corpus, Loader, MaskedLM, Seq2Seq

SPECIAL = ["[CLS]", "[UNK]", "[PAD]", "[SEP]", "[MASK]"]
CLS, PAD, SEP, MASK = 0, 2, 3, 4
VOCABULARY = {token: number for number, token in enumerate(SPECIAL + [f"w{i}" for i in range(95)])}

pytestmark = pytest.mark.parametrize("seed", range(6))


class Case:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.rows = random_rows(draw.randint(1, 90), draw.choice([3, 30, 200]), seed)
        side, self.multiple = ("right", "left")[seed % 2], (None, 8, 3)[seed % 3]
        self.tokenizer = transformers.BertTokenizer(vocab=VOCABULARY, padding_side=side)
        self.options = {
            "seed": seed,
            "pad_id": PAD,
            "padding_side": side,
            "pad_to_multiple_of": self.multiple or 1,
            "mask_dtype": torch.int64,
            "position_ids": False,
        }

    def per_token(self, values):
        return [self.draw.choices(values, k=len(row)) for row in self.rows]

    def compare(self, columns, collator, ours_alone=(), **options):
        columns = {"input_ids": self.rows, **columns}
        seen = 0
        for batch in Loader(Corpus(columns), batch_size=self.draw.randint(1, 12), **options):
            numbers = batch.example_ids.tolist()
            theirs = collator([{name: column[i] for name, column in columns.items()} for i in numbers])
            ours = {name: item for name, item in batch.items() if name not in ours_alone}
            torch.testing.assert_close(ours, dict(theirs), rtol=0, atol=0)
            seen += len(numbers)
        assert seen == len(self.rows)


@pytest.mark.parametrize("label", [lambda draw: draw.randrange(3), lambda draw: draw.random()])
def test_with_padding(seed, label):
    case = Case(seed)
    columns = {
        "token_type_ids": case.per_token([0, 1]),
        "attention_mask": case.per_token([1]),
        "label": [label(case.draw) for _ in case.rows],
    }
    collator = transformers.DataCollatorWithPadding(case.tokenizer, pad_to_multiple_of=case.multiple)
    case.compare(columns, collator, **case.options)


def test_token_classification(seed):
    case = Case(seed)
    collator = transformers.DataCollatorForTokenClassification(
        case.tokenizer, pad_to_multiple_of=case.multiple
    )
    case.compare({"labels": case.per_token([-100, 0, 1, 2])}, collator, **case.options)


def test_causal(seed):
    case = Case(seed)
    collator = transformers.DataCollatorForLanguageModeling(
        case.tokenizer, mlm=False, pad_to_multiple_of=case.multiple
    )
    case.compare({}, collator, ["shift_labels"], objective=CausalLM(), **case.options)


def test_seq2seq(seed):
    case = Case(2 * seed)  # On the right. The collator would part left-padded targets from their start token.
    sizes = {"d_model": 4, "d_kv": 2, "d_ff": 4, "num_layers": 1, "num_heads": 1, "vocab_size": 100}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(**sizes, pad_token_id=PAD, decoder_start_token_id=1)
    )
    collator = transformers.DataCollatorForSeq2Seq(case.tokenizer, model, pad_to_multiple_of=case.multiple)
    targets = random_rows(len(case.rows), 25, seed + 100)
    case.compare({"labels": targets}, collator, objective=Seq2Seq(decoder_start_id=1), **case.options)


@pytest.mark.parametrize("with_labels", [False, True])
def test_flattening(seed, with_labels):
    case = Case(seed)
    collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    columns = {"labels": case.per_token([-100, 7, 8])} if with_labels else {}
    case.compare(
        columns, collator, ["use_cache"], layout="flat", seq_idx=True, objective=CausalLM(), seed=seed
    )


def test_masking_has_the_same_rates(seed):
    rows = [[CLS, *row, SEP] for row in random_rows(600, 80, seed, shortest=10)]
    tokenizer = transformers.BertTokenizer(vocab=VOCABULARY)
    originals = tokenizer.pad({"input_ids": rows}, return_tensors="pt")["input_ids"]
    eligible = originals > MASK

    def rates(batch):
        chosen = batch["labels"] != -100
        assert not (chosen & ~eligible).any()
        assert torch.equal(torch.where(chosen, batch["labels"], batch["input_ids"]), originals)
        ids = batch["input_ids"][chosen]
        shares = chosen[eligible], ids == MASK, ids == originals[chosen]
        return [share.float().mean().item() for share in shares]

    objective = MaskedLM(tokenizer.mask_token_id, len(tokenizer), tokenizer.all_special_ids)
    in_order = {"group_by_length": False, "shuffle": False}
    (ours,) = Loader(Corpus(rows), batch_size=600, seed=seed, pad_id=PAD, objective=objective, **in_order)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, seed=seed + 1)
    theirs = collator([{"input_ids": row} for row in rows])
    # Four standard errors of a difference, with 27,000 eligible tokens and 4,000 chosen.
    for our_rate, their_rate, margin in zip(rates(ours), rates(theirs), (0.012, 0.036, 0.028), strict=True):
        assert our_rate == pytest.approx(their_rate, abs=margin)
