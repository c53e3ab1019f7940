"""Reads a file as lines of text or as JSON, and groups what was read into chunks."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from .common import COMPRESSIONS, at_line, refuse

_Item = TypeVar("_Item")

_BYTE_ORDER_MARK = "\ufeff"


def require_file(path: Path) -> None:
    if not path.is_file():
        refuse(path, "this is not a regular file" if path.exists() else "there is no such file or folder")


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yields lines, with every line end as a newline. `encoding` is None if the user cannot choose one."""
    require_file(path)
    count = 0
    compression = COMPRESSIONS.get(path.suffix.lower())
    with path.open("rb") as file:
        try:
            stream = pa.CompressedInputStream(file, compression) if compression else file
            with io.TextIOWrapper(stream, encoding or "utf-8") as text:
                for line in text:
                    count += 1
                    yield line.removeprefix(_BYTE_ORDER_MARK)  # Joined files have a mark on later lines too.
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # The decoder runs a block ahead of the lines.
                before = error.object[: error.start].decode(error.encoding, "replace")
                count += io.StringIO(before, newline=None).read().count("\n")
            remedy = "; name its encoding with --encoding, such as cp1252 or utf-16" if encoding else ""
            refuse(at_line(path, count + 1), f"this is not {encoding or 'utf-8'} text{remedy}")
        except (OSError, pa.ArrowException) as error:
            refuse(path, f"this cannot be read as {compression or 'text'}: {error}")


def read_json(file: Path) -> object:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        refuse(file, f"this is not JSON: {error}")


def in_chunks(
    items: Iterable[_Item], size_of: Callable[[_Item], int], full_size: int, most_items: int | None = None
) -> Iterator[list[_Item]]:
    """Ends a chunk once its items' sizes add up to `full_size`, or once it has `most_items`."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= full_size or len(chunk) == most_items:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
