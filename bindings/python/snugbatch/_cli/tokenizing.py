"""From texts to ids, with the tokenizers library."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tokenizers import Tokenizer

from .._reading.common import refuse

Rows = list[list[int]]
Second = Literal["pair", "target", "completion"]
"""The flag that names an example's second text."""

_REMEDY = "in transformers, AutoTokenizer.from_pretrained(name).save_pretrained(folder) writes one"


def local_path(name: str) -> Path | None:
    """None for a name on the hub."""
    path = Path(name).expanduser()
    if not path.exists() and (name.startswith((".", "/", "~")) or name.endswith(".json")):
        refuse(f"--tokenizer {name}", "there is no such file or folder")
    return path if path.exists() else None


def open_tokenizer(name: str) -> Tokenizer:
    path, flag = local_path(name), f"--tokenizer {name}"
    file = path / "tokenizer.json" if path and path.is_dir() else path
    if file and not file.exists():
        refuse(flag, f"it has no tokenizer.json; {_REMEDY}")
    content = file.read_bytes() if file else None
    try:
        tokenizer = Tokenizer.from_pretrained(name) if content is None else Tokenizer.from_buffer(content)
    except Exception as error:  # The library raises nothing narrower.
        what = "no such path, and the hub gave no" if content is None else "this is not a"
        refuse(flag, f"{what} tokenizer.json ({error}); {_REMEDY}")
    # The file may have been saved with padding or truncation on, which a corpus must not have.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def id_type_of(tokenizer: Tokenizer, added_ids: Sequence[int] = ()) -> np.dtype[Any]:
    greatest = max([*tokenizer.get_vocab().values(), *added_ids], default=0)
    return np.dtype(np.uint16 if greatest < 1 << 16 else np.uint32)


class WordEncoder:
    """Tokenizes sentences that are already split into words."""

    def __init__(self, name: str) -> None:
        self._name, self._tokenizer, self._space = name, open_tokenizer(name), ""
        empty, together, apart = (each.ids for each in self.encode([[], ["a b"], ["a", "b"]]))
        # To tokenizers such as RoBERTa's, a word without a space before it continues the word before.
        self._space = "" if together == apart else " "
        self.id_type = id_type_of(self._tokenizer, empty)

    def encode(self, sentences: Sequence[Sequence[str]]) -> list[Any]:
        spaced = [[word and self._space + word for word in words] for words in sentences]
        try:
            return list(self._tokenizer.encode_batch(spaced, is_pretokenized=True))
        except Exception as error:
            refuse(f"--tokenizer {self._name}", f"it fails on this text: {error}")


@dataclass
class Encoded:
    """The columns of some examples."""

    ragged: dict[str, Rows] = field(default_factory=dict)
    per_example: dict[str, list[int]] = field(default_factory=dict)
    doubled: dict[int, str] = field(default_factory=dict)
    """For each example whose text already has a special token where the tokenizer adds it, that token."""


class Encoder:
    """Makes the columns of a corpus from one or two texts for each example."""

    def __init__(
        self,
        name: str,
        second: Second | None,
        end_of_text: str | None,
        after_prompt: str,
        once: bool,
        words: bool,
    ) -> None:
        """With `once`, a special token that both the text and the tokenizer supply is kept only once.

        `words` adds the column `word_starts`.
        """
        self._words = words
        self._name, self._second, self._after_prompt, self._once = name, second, after_prompt, once
        self._tokenizer = open_tokenizer(name)
        known = self._tokenizer.get_added_tokens_decoder()
        self._special = {number: known[number].content for number in sorted(known) if known[number].special}
        self._end_id = None if end_of_text is None else self._tokenizer.token_to_id(end_of_text)
        if end_of_text is not None and self._end_id is None:
            refuse("--end-of-text", f"{name} has no token {end_of_text!r}{self.special_tokens()}")

        # Tokenizing nothing shows what the tokenizer adds by itself.
        added = self._encode([("", "") if second == "pair" else ""])[0]
        self._added_ids = added.ids
        self.adds_tokens = len(added.ids) > 0
        # GPT-2's tokenizer also gives type ids, but its model would embed them as tokens.
        self._with_types = second == "pair" and any(added.type_ids)
        self.id_type = id_type_of(self._tokenizer, added.ids)
        if words and len(set(self._encode(["a b"])[0].word_ids) - {None}) < 2:
            problem = f"{name} does not split a text into words, so each text would be one word"
            refuse("--word-starts", f"{problem}; leave the flag out, and mask single tokens")

    def special_tokens(self) -> str:
        tokens = list(map(repr, self._special.values()))
        return f"; its special tokens include {', '.join(tokens[:6])}" if tokens else ""

    def _encode(self, texts: Sequence[str | tuple[str, str]], offsets: bool = False) -> list[Any]:
        try:
            fast = not (offsets or self._words)  # The fast way finds neither.
            encode = self._tokenizer.encode_batch_fast if fast else self._tokenizer.encode_batch
            return list(encode(list(texts)))
        except Exception as error:
            refuse(f"--tokenizer {self._name}", f"it fails on this text: {error}")

    def _doubles(self, encoding: Any, ids: list[int]) -> list[int]:  # noqa: ANN401
        """Where the text has a token right beside an equal token that the tokenizer added."""
        if sum(map(ids.count, set(self._added_ids))) == len(self._added_ids):
            return []
        added = encoding.special_tokens_mask
        pairs = (i for i in range(1, len(ids)) if ids[i - 1] == ids[i] and added[i - 1] != added[i])
        return sorted({i - 1 if added[i] else i for i in pairs})

    def _add_sequence(self, name: str, encodings: list[Any], result: Encoded) -> Rows:
        """Returns the positions that were removed from each encoding."""
        result.ragged[name], removed = [], []
        for example, encoding in enumerate(encodings):
            ids = encoding.ids
            doubles = self._doubles(encoding, ids)
            if doubles:
                result.doubled.setdefault(example, str(self._tokenizer.id_to_token(ids[doubles[0]])))
            removed.append(doubles if self._once else [])
            ids = _without(ids, removed[-1])
            if self._end_id is not None and ids[-1:] != [self._end_id]:
                ids.append(self._end_id)
            result.ragged[name].append(ids)
            if self._words:
                starts = _without(self._word_starts(encoding), removed[-1])
                result.ragged.setdefault("word_starts", []).append(starts + [0] * (len(ids) - len(starts)))
        return removed

    def _word_starts(self, encoding: Any) -> list[int]:  # noqa: ANN401
        """Each text of a pair numbers its words from 0."""
        starts, previous = [], None
        for token, text, word in zip(encoding.ids, encoding.sequence_ids, encoding.word_ids, strict=True):
            current = None if word is None or token in self._special else (text, word)
            starts.append(int(current not in (None, previous)))
            previous = current
        return starts

    def _add_pairs(self, texts: Sequence[Sequence[str]], result: Encoded) -> None:
        encodings = self._encode([(first, second) for first, second in texts])
        removed = self._add_sequence("input_ids", encodings, result)
        if self._with_types:
            kept = map(_without, (encoding.type_ids for encoding in encodings), removed)
            rows = zip(kept, result.ragged["input_ids"], strict=True)
            result.ragged["token_type_ids"] = [row + row[-1:] * (len(ids) - len(row)) for row, ids in rows]

    def _add_completions(self, texts: Sequence[Sequence[str]], result: Encoded) -> None:
        # Tokenized as one text, since the two parts could get other tokens if tokenized apart.
        joined = [prompt + self._after_prompt + completion for prompt, completion in texts]
        encodings = self._encode(joined, offsets=True)
        removed = self._add_sequence("input_ids", encodings, result)
        lengths = result.per_example["prompt_length"] = []
        for (prompt, _), encoding, positions in zip(texts, encodings, removed, strict=True):
            length = _prompt_length(encoding, len(prompt) + len(self._after_prompt))
            lengths.append(length - sum(position < length for position in positions))

    def columns(self, texts: Sequence[Sequence[str]]) -> Encoded:
        result = Encoded()
        if self._second == "pair":
            self._add_pairs(texts, result)
        elif self._second == "completion":
            self._add_completions(texts, result)
        else:
            self._add_sequence("input_ids", self._encode([example[0] for example in texts]), result)
        if self._second == "target":
            self._add_sequence("labels", self._encode([target for _, target in texts]), result)
        return result


def _without(row: list[int], positions: list[int]) -> list[int]:
    return [value for i, value in enumerate(row) if i not in positions] if positions else row


def _prompt_length(encoding: Any, characters: int) -> int:  # noqa: ANN401
    """Counts the tokens before the first token that covers any of the completion's characters."""
    length = 0
    for index, ((_, end), sequence) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
        if sequence is not None:  # Not added by the tokenizer.
            if end > characters:
                return index
            length = index + 1
    return length
