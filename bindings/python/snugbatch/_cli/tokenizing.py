"""From texts to ids, with the tokenizers library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tokenizers import Tokenizer

from .._reading.common import refuse

Rows = list[list[int]]
Second = Literal["pair", "target", "completion"]
"""The flag that names an example's second text."""

_REMEDY = "in transformers, AutoTokenizer.from_pretrained(name).save_pretrained(folder) writes one"


def open_tokenizer(name: str) -> Tokenizer:
    path, flag = Path(name).expanduser(), f"--tokenizer {name}"
    if not path.exists() and (name.startswith((".", "/", "~")) or name.endswith(".json")):
        refuse(flag, "there is no such file or folder")
    file = path / "tokenizer.json" if path.is_dir() else path
    if path.is_dir() and not file.exists():
        refuse(flag, f"it has no tokenizer.json; {_REMEDY}")
    content = file.read_bytes() if file.exists() else None
    try:
        tokenizer = Tokenizer.from_pretrained(name) if content is None else Tokenizer.from_buffer(content)
    except Exception as error:  # The library raises nothing narrower.
        what = "no such path, and the hub gave no" if content is None else "this is not a"
        refuse(flag, f"{what} tokenizer.json ({error}); {_REMEDY}")
    # The file may have been saved with padding or truncation on, which a corpus must not have.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Encoder:
    """Makes the columns of a corpus from one or two texts for each example."""

    def __init__(self, name: str, second: Second | None, end_of_text: str | None, after_prompt: str) -> None:
        self._name, self._second, self._after_prompt = name, second, after_prompt
        self._tokenizer = open_tokenizer(name)
        self._end_id = None if end_of_text is None else self._tokenizer.token_to_id(end_of_text)
        if end_of_text is not None and self._end_id is None:
            refuse("--end-of-text", f"{name} has no token {end_of_text!r}{self.special_tokens()}")

        # Tokenizing nothing shows what the tokenizer adds by itself.
        added = self._encode([("", "") if second == "pair" else ""])[0]
        self.adds_tokens = len(added.ids) > 0
        # GPT-2's tokenizer also gives type ids, but its model would embed them as tokens.
        self._with_types = second == "pair" and any(added.type_ids)
        greatest = max([*self._tokenizer.get_vocab().values(), *added.ids], default=0)
        self.id_type = np.dtype(np.uint16 if greatest < 1 << 16 else np.uint32)

    def special_tokens(self) -> str:
        added = self._tokenizer.get_added_tokens_decoder()
        tokens = [repr(added[number].content) for number in sorted(added) if added[number].special]
        return f"; its special tokens include {', '.join(tokens[:6])}" if tokens else ""

    def _encode(self, texts: Sequence[str | tuple[str, str]], offsets: bool = False) -> list[Any]:
        try:
            encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
            return list(encode(list(texts)))
        except Exception as error:
            refuse(f"--tokenizer {self._name}", f"it fails on this text: {error}")

    def _ids(self, encodings: list[Any]) -> Rows:
        rows = [encoding.ids for encoding in encodings]
        if self._end_id is not None:
            for row in rows:
                if not row or row[-1] != self._end_id:
                    row.append(self._end_id)
        return rows

    def columns(self, texts: Sequence[Sequence[str]]) -> tuple[dict[str, Rows], dict[str, list[int]]]:
        """The ragged columns and the per-example ones."""
        firsts = [example[0] for example in texts]
        if self._second == "pair":
            encodings = self._encode([(first, second) for first, second in texts])
            ragged = {"input_ids": self._ids(encodings)}
            if self._with_types:
                rows = zip((encoding.type_ids for encoding in encodings), ragged["input_ids"], strict=True)
                ragged["token_type_ids"] = [
                    types + types[-1:] * (len(ids) - len(types)) for types, ids in rows
                ]
            return ragged, {}
        if self._second == "completion":
            # Tokenized as one text, since the two parts could get other tokens if tokenized apart.
            joined = [prompt + self._after_prompt + completion for prompt, completion in texts]
            encodings = self._encode(joined, offsets=True)
            ends = (len(prompt) + len(self._after_prompt) for prompt in firsts)
            lengths = [_prompt_length(encoding, end) for encoding, end in zip(encodings, ends, strict=True)]
            return {"input_ids": self._ids(encodings)}, {"prompt_length": lengths}
        ragged = {"input_ids": self._ids(self._encode(firsts))}
        if self._second == "target":
            ragged["labels"] = self._ids(self._encode([target for _, target in texts]))
        return ragged, {}


def _prompt_length(encoding: Any, characters: int) -> int:  # noqa: ANN401
    """Counts the tokens before the first token that covers any of the completion's characters."""
    length = 0
    for index, ((_, end), sequence) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
        if sequence is not None:  # Not added by the tokenizer.
            if end > characters:
                return index
            length = index + 1
    return length
