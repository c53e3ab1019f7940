"""What all readers share: formats, column names and the wording of errors."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

import pyarrow as pa

Format = Literal["delimited", "json", "parquet", "saved_dataset", "other"]

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}

Roles = Mapping[str, str]
"""The roles that the user has declared, by column."""

Row = tuple[int, Sequence[object] | None]
"""A row's number in the file, and the values asked for. The values are None if the whole row is empty."""


@dataclass(frozen=True)
class Source:
    """Chosen columns of one file, which can be read any number of times, in bounded memory."""

    path: Path
    rows: Callable[[], Iterator[Row]]
    typed: bool = False
    """Whether the file has a schema. Messages then count rows, not lines."""
    class_names: Sequence[str] | None = None
    """The class names of the last chosen column, if it is a `datasets.ClassLabel`."""
    locate: Callable[[int], str] | None = None
    """Describes a row for messages, if its number is not simply a line or a row of `path`."""

    def where(self, number: int) -> str:
        if self.locate:
            return self.locate(number)
        return at_row(self.path, number) if self.typed else at_line(self.path, number)


class Part(NamedTuple):
    """One file of tokenized data, read whole."""

    path: Path
    table: pa.Table
    available: Sequence[str]
    """The file's columns, whether read or not."""
    empty_rows: int = 0
    extra_masks: Sequence[str] = ()
    """Columns that were read unasked, since they may say where the padding of the others is."""


def at_line(path: Path, number: int) -> str:
    return f"{path}, line {number}"


def at_row(path: Path, number: int) -> str:
    return f"{path}, row {number} counting from 0"


def refuse(where: Path | str, problem: str) -> NoReturn:
    raise ValueError(f"snugbatch: {where}: {problem}") from None


def quoted(value: object) -> str:
    """For a message: short, on one line, and with no control character."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(values: Sequence[object]) -> str:
    more = f" and {len(values) - 20} more" if len(values) > 20 else ""
    return ", ".join(map(quoted, values[:20])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suffix_of(path: Path) -> str:
    """The suffix that names the format: ".tsv" for both "a.tsv" and "a.TSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def format_of(path: Path) -> Format:
    if not path.is_dir():
        return _BY_SUFFIX.get(suffix_of(path), "other")
    if any(path.glob("*.offsets.npy")):
        return "other"
    if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return "saved_dataset"
    return "parquet" if any(map(is_parquet_shard, path.iterdir())) else "other"


def is_parquet_shard(path: Path) -> bool:
    # Spark and macOS put hidden files of their own beside the shards.
    return _BY_SUFFIX.get(path.suffix.lower()) == "parquet" and not path.name.startswith((".", "_"))


def folded(name: str) -> str:
    """Normalizes letter case and spacing, so that " My  Label" becomes "my label"."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matching(name: str, available: Sequence[str]) -> list[int]:
    exact = [index for index, each in enumerate(available) if each == name]
    return exact or [index for index, each in enumerate(available) if folded(each) == folded(name)]


def find_column(name: str, available: Sequence[str], where: Path | str) -> int:
    found = matching(name, available)
    if not found:
        refuse(where, f"there is no column {name!r}, only {listed(available) or 'an empty record'}")
    if len(found) > 1:
        refuse(where, f"{len(found)} columns are named {name!r}: {listed([available[i] for i in found])}")
    return found[0]


def find_optional(names: Sequence[str], available: Sequence[str], where: Path | str) -> list[int | None]:
    return [find_column(name, available, where) if matching(name, available) else None for name in names]
