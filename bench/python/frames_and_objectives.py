"""Times frames, whole-word masking and span corruption against the usual collators. See bench/README.md."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from measuring import Setting, drain, duration, log_normal, setting_from_flags
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

import snugbatch

ROWS = 32
BATCHES = 16
VOCABULARY = 32_000
FIRST_SENTINEL, EOS, MASK = 32_099, 1, 3
FRAMES = {
    "80 float32 a frame": ((80,), torch.float32, 1),
    "80 float16 a frame": ((80,), torch.float16, 1),
    "Waveforms of float32": ((), torch.float32, 160),
}


def each_batch(work: Callable[[Any], object], batches: list[Any]) -> None:
    for batch in batches:
        work(batch)


def compare_frames(setting: Setting) -> Iterator[str]:
    yield "| Frames | Batch | Ours | `pad_sequence` ÷ ours | Of a copy's speed |\n|---|---|---|---|---|"
    for name, (shape, dtype, samples) in FRAMES.items():
        lengths = setting.long[: ROWS * BATCHES] * samples + np.arange(ROWS * BATCHES) % samples
        rows = [torch.randn(length, *shape).to(setting.device, dtype) for length in lengths]
        loader = snugbatch.Loader(
            snugbatch.Corpus({"input_features": rows}), batch_size=ROWS, same_every_epoch=True
        )
        pad = partial(pad_sequence, batch_first=True)
        chosen, read, written = [], 0, 0
        for batch in loader:
            chosen.append([rows[i] for i in batch.example_ids.tolist()])
            if not batch["input_features"].equal(pad(chosen[-1])):
                raise AssertionError(f"{name}: the batches differ")
            read += sum(row.nbytes for row in chosen[-1])
            written += batch["input_features"].nbytes + batch["attention_mask"].nbytes
        # The copy moves as many bytes, from as much memory, into one buffer.
        source = torch.ones(
            BATCHES, (read + written) // 2 // BATCHES, dtype=torch.uint8, device=setting.device
        )
        copy = partial(each_batch, torch.zeros_like(source[0]).copy_, list(source))
        ours, rival, limit = setting.race(partial(drain, loader), partial(each_batch, pad, chosen), copy)
        size = f"{written / BATCHES / 1e6:.0f} MB"
        yield f"| {name} | {size} | {duration(ours / BATCHES)} | {rival / ours:.1f}× | {limit / ours:.0%} |"


def word_masker() -> transformers.DataCollatorForLanguageModeling:
    words = {f"w{i}": i for i in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="w0", mask_token=f"w{MASK}"
    )
    return transformers.DataCollatorForLanguageModeling(
        tokenizer, whole_word_mask=True, mask_replace_prob=1.0, random_replace_prob=0.0
    )


def corrupt_spans(ids: NDArray[np.int64], random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """T5's rule for rows of one length, with no loop over the rows."""
    rows, length = ids.shape
    noise = round(0.15 * length)
    spans = round(noise / 3)

    def run_ends(total: int) -> NDArray[np.int64]:
        cuts = np.sort(random.random((rows, total - 1)).argpartition(spans - 1, axis=1)[:, : spans - 1]) + 1
        return np.concatenate([cuts, np.full((rows, 1), total)], axis=1)

    kept, hidden = run_ends(length - noise), run_ends(noise)
    edges = np.zeros((rows, length + 1), np.int8)
    np.put_along_axis(edges, kept + hidden - np.diff(hidden, prepend=0), 1, axis=1)
    np.put_along_axis(edges, kept + hidden, -1, axis=1)
    is_noise = edges.cumsum(1)[:, :-1] > 0

    def without(gone: NDArray[np.bool_]) -> torch.Tensor:
        first = gone & np.diff(gone, axis=1, prepend=False)
        marked = np.where(first, FIRST_SENTINEL + 1 - first.cumsum(1), ids)[first | ~gone].reshape(rows, -1)
        return torch.from_numpy(np.concatenate([marked, np.full((rows, 1), EOS)], axis=1))

    return without(is_noise), without(~is_noise)


def corrupt_each_row(ids: NDArray[np.int64], random: np.random.Generator) -> torch.Tensor:
    """Published collators draw each row's spans in a loop."""
    return torch.cat([corrupt_spans(row[None], random)[1] for row in ids])


def compare_objectives(setting: Setting) -> Iterator[str]:
    random = np.random.default_rng(0)
    ids = random.integers(5, VOCABULARY, (ROWS * BATCHES, 568))
    starts = (random.random((len(ids), 512)) < 0.8) | (np.arange(512) == 0)
    ends = np.cumsum(1 + starts, axis=1)  # A gap comes before each word.
    records = [
        {"input_ids": row[:512].tolist(), "offset_mapping": np.stack([end - 1, end], 1).tolist()}
        for row, end in zip(ids, ends, strict=True)
    ]
    masker = word_masker()
    spans = ({"input_ids": list(ids)}, snugbatch.SpanCorruption(FIRST_SENTINEL, EOS))
    cases: dict[str, tuple[Any, ...]] = {
        "Whole-word masking | transformers' collator": (
            {"input_ids": list(ids[:, :512]), "word_starts": list(starts)},
            snugbatch.MaskedLM(MASK, VOCABULARY, [0, MASK], word_starts="word_starts"),
            lambda batch: masker(batch)["labels"],
            [records[i : i + ROWS] for i in range(0, len(records), ROWS)],
        ),
        "Span corruption | NumPy, a row at a time": (
            *spans,
            partial(corrupt_each_row, random=random),
            np.split(ids, BATCHES),
        ),
        "The same | NumPy, all rows at once": (
            *spans,
            lambda batch: corrupt_spans(batch, random)[1],
            np.split(ids, BATCHES),
        ),
    }
    yield "| 32 rows of 512 | Rival | Ours | Rival's | Ratio |\n|---|---|---|---|---|"
    for name, (data, objective, labels_of, batches) in cases.items():
        corpus = snugbatch.Corpus(data).to(setting.device)
        loader = snugbatch.Loader(corpus, batch_size=ROWS, objective=objective)
        counted, expected = loader.next().num_labels, int((labels_of(batches[0]) != -100).sum())
        if abs(counted - expected) > 0.1 * expected:
            raise AssertionError(f"{name}: {counted} labels against {expected}")
        loader.set_epoch(1)
        ours, rival = setting.race(partial(drain, loader), partial(each_batch, labels_of, batches))
        yield f"| {name} | {duration(ours / BATCHES)} | {duration(rival / BATCHES)} | {rival / ours:.1f}× |"


def main() -> None:
    frames = log_normal(800, 0.5, 3000)  # Utterances of about 8 seconds, at 100 frames a second.
    setting = setting_from_flags(__doc__, frames)
    print(*compare_frames(setting), "", *compare_objectives(setting), sep="\n")


if __name__ == "__main__":
    main()
