"""Corpora on disk. docs/formats.md describes the formats."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import DTypeLike

from . import _core
from ._corpus import Corpus
from ._place import HOST, dtype_number
from ._reading import TABLE_FORMATS, read_parts
from ._reading.common import format_of, refuse
from ._reading.joining import corpus_of
from ._reading.lines import require_file
from ._reading.unreadable import refuse_unreadable

StrPath = str | PathLike[str]


def load(
    path: StrPath,
    *,
    columns: Sequence[str] | None = None,
    end_of_text_id: int | None = None,
    dtype: torch.dtype | DTypeLike | None = None,
    cache: StrPath | None = None,
) -> Corpus:
    """Opens tokenized data, on the host.

    Args:
        path: A corpus folder, a Megatron or fairseq pair, or a file of bare tokens, which are mapped and must
            not be overwritten while in use. Or JSON, a Parquet file or folder of shards, or a folder
            from `save_to_disk`, which are copied into memory, without their columns of text.
        columns: Only these, in this order, and then any mask that says where their padding is. The others
            are not read, where the format allows.
        end_of_text_id: For a file of bare tokens: the id that ends each example, and stays part of it. By
            default the file is one example, for `overlong="split"` to cut.
        dtype: For such a file, unless it is a .npy or from llm.c: the tokens' type, little-endian.
        cache: A folder for the results of scanning mapped tokens, so that later runs skip the scans.

    Raises:
        ValueError: Naming the file and the cause, and for a bad value its column and its line or row.
    """
    path, cache = Path(path), None if cache is None else Path(cache)
    if end_of_text_id is None and dtype is None:
        refuse_unreadable(path)
        kind = format_of(path)
        if kind in TABLE_FORMATS:
            return corpus_of(read_parts(path, columns, {}), columns, {})
        if kind == "delimited":
            require_file(path)
            refuse(path, "this is text; `snugbatch prepare` with a --tokenizer makes a corpus of it")
    number = None
    if dtype is not None:
        number = dtype_number(dtype if isinstance(dtype, torch.dtype) else np.dtype(dtype), "the token file")
    corpus = Corpus._of(_core.load(path, end_of_text_id, number, cache, HOST))
    corpus._name_labels(_loaded_label_names(corpus, path))  # Normalizes the JSON, which concat compares.
    return corpus if columns is None else corpus.select(columns)


def save(corpus: Corpus, folder: StrPath) -> None:
    """Writes a corpus folder, which appears whole or not at all.

    It replaces an earlier corpus folder, and refuses one that holds anything else. It also removes
    what a killed save to this folder left behind. The names of sources are not stored, so save each source
    of a mix by itself.
    """
    corpus.to("cpu")._data.save(folder)


def read_label_names(folder: Path) -> list[str] | None:
    file = folder / _core.LABEL_NAMES_FILE
    return _parse_label_names(file.read_bytes(), file) if file.is_file() else None


def _loaded_label_names(corpus: Corpus, folder: Path) -> list[str] | None:
    """From the text that was read with the columns. By now the folder may hold another corpus."""
    file = folder / _core.LABEL_NAMES_FILE
    try:
        text = corpus._data.label_names
    except UnicodeDecodeError:
        refuse(file, "this is not UTF-8 text; save it as UTF-8")
    return _parse_label_names(text.encode(), file) if text else None


def _parse_label_names(text: bytes, file: Path) -> list[str]:
    try:
        names = json.loads(text)
    except ValueError as error:
        refuse(file, f"this is not JSON: {error}")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"snugbatch: {file} must hold a list of strings")
    return names
