"""Reads a file as lines of text or as JSON, and groups what was read into chunks."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn, TypeVar

import pyarrow as pa

from .common import COMPRESSIONS, at_line, refuse
from .progress import report_progress, start_progress

_Item = TypeVar("_Item")

MOST_CHARACTERS_IN_A_LINE = 1 << 26

_BYTE_ORDER_MARK = "\ufeff"
_CHARACTERS_BETWEEN_REPORTS = 1 << 16


def require_file(path: Path) -> None:
    if not path.exists():
        refuse(path, "there is no such file or folder")
    if not path.is_file():
        remedy = "" if path.is_dir() else "; a pipe cannot be read more than once, so save it to a file"
        refuse(path, f"this is not a regular file{remedy}")


def _refuse_nul(where: str, encoding: str | None) -> NoReturn:
    other = "name its encoding with --encoding, such as utf-16-le" if encoding else "save it as UTF-8"
    remedy = f"unpack the file if it is an archive, {other}, or delete the NUL"
    refuse(where, f"this has a NUL character, so it is not text; {remedy}")


def read_lines(path: Path, encoding: str | None, keep_ends: bool = False) -> Iterator[str]:
    """Yields lines, with every line end as a newline. `encoding` is None if the user cannot choose one."""
    # A piece has room for the limit, a byte-order mark and a line end.
    for number, line in enumerate(read_pieces(path, encoding, MOST_CHARACTERS_IN_A_LINE + 3, keep_ends), 1):
        if len(line) > MOST_CHARACTERS_IN_A_LINE and len(line.rstrip("\r\n")) > MOST_CHARACTERS_IN_A_LINE:
            problem = f"this line is longer than the limit of {MOST_CHARACTERS_IN_A_LINE:,} characters"
            refuse(at_line(path, number), f"{problem}; split it into several examples")
        yield line


def read_pieces(path: Path, encoding: str | None, most: int, keep_ends: bool = False) -> Iterator[str]:
    """Like `read_lines`, but a line of more than `most` characters comes in several pieces."""
    require_file(path)
    start_progress(f"Reading {path.name}")
    count, unreported, size, starts_line = 0, 0, path.stat().st_size, True
    compression = COMPRESSIONS.get(path.suffix.lower())
    with path.open("rb") as file:
        try:
            stream = pa.CompressedInputStream(file, compression) if compression else file
            with io.TextIOWrapper(stream, encoding or "utf-8", newline="" if keep_ends else None) as text:
                while piece := text.readline(most):
                    if "\0" in piece:
                        _refuse_nul(at_line(path, count + 1), encoding)
                    unreported += len(piece)
                    if unreported >= _CHARACTERS_BETWEEN_REPORTS:
                        report_progress(file.tell(), size)
                        unreported = 0
                    # Joined files have a mark on later lines too.
                    yield piece.removeprefix(_BYTE_ORDER_MARK) if starts_line else piece
                    starts_line = piece[-1] in "\r\n"
                    count += starts_line
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # The decoder runs a block ahead of the lines.
                before = error.object[: error.start].decode(error.encoding, "replace")
                count += io.StringIO(before, newline=None).read().count("\n")
            known = "cp1252, utf-16, or utf-16-le if it has no byte-order mark"
            remedy = f"; name its encoding with --encoding, such as {known}" if encoding else ""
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
