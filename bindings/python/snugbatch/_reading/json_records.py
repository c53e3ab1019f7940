"""The objects of a JSON Lines file or of a JSON array, one at a time.

Not parsed by Arrow, which names no line in errors and fails on unused keys of mixed type.
"""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .common import Row, Source, at_line, find_column, matching, quoted, refuse
from .lines import read_lines, read_pieces

Record = dict[str, Any]
Entry = tuple[int, int, Record | None]
"""A record's number, about its length in characters, and the record, which is None for a blank line."""

_PIECE = 1 << 16
_MOST_CHARACTERS_IN_AN_ARRAY = 1 << 30
_FORMS = "a file must hold one array of objects, or an object on each line"
_INDENTED = f"; {_FORMS}; `jq -c .` puts each object on a line, and `jq .data` takes the array under 'data'"


def _line_entries(path: Path, encoding: str | None) -> Iterator[Entry]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            yield number, len(line), None
            continue
        try:
            record = json.loads(line)
            problem = None if isinstance(record, dict) else f"{quoted(line.strip())} is not a JSON object"
        except json.JSONDecodeError as error:
            problem = f"this is not JSON, at character {error.pos + 1}: {error.msg}"
            problem += _INDENTED if line.rstrip().endswith(("{", "[")) else ""
        except (ValueError, RecursionError) as error:
            problem = f"this JSON cannot be read: {error}"
        if problem:
            refuse(at_line(path, number), problem)
        yield number, len(line), record


def _read_array(path: Path, encoding: str | None) -> tuple[list[object], int]:
    """The items, and the length of their text."""
    text = io.StringIO()
    for piece in read_pieces(path, encoding, _PIECE):
        text.write(piece)
        if text.tell() > _MOST_CHARACTERS_IN_AN_ARRAY:
            problem = f"an array is read whole, so its limit is {_MOST_CHARACTERS_IN_AN_ARRAY:,} characters"
            refuse(path, f"{problem}; `jq -c '.[]'` makes JSON Lines of it, which have no such limit")
    try:
        return json.loads(text.getvalue()), text.tell()
    except json.JSONDecodeError as error:
        problem = f"this is not JSON, at character {error.colno}: {error.msg}"
        refuse(at_line(path, error.lineno), f"{problem}; {_FORMS}")
    except (ValueError, RecursionError) as error:
        refuse(path, f"this JSON cannot be read: {error}")


class JsonFile:
    """Records go by their line, or in an array by their index."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding
        starts = (piece.lstrip() for piece in read_pieces(path, encoding, _PIECE))
        self._is_array = next(filter(None, starts), "").startswith("[")

    def where(self, number: int) -> str:
        if self._is_array:
            return f"{self._path}, item {number} counting from 0"
        return at_line(self._path, number)

    def entries(self) -> Iterator[Entry]:
        return self._array_entries() if self._is_array else _line_entries(self._path, self._encoding)

    def _array_entries(self) -> Iterator[Entry]:
        items, characters = _read_array(self._path, self._encoding)
        for number, item in enumerate(items):
            if not isinstance(item, dict):
                refuse(self.where(number), f"{quoted(item)} is not a JSON object; {_FORMS}")
            yield number, characters // len(items), item


def open_json(path: Path, columns: Sequence[str], optional: Sequence[str], encoding: str) -> Source:
    file = JsonFile(path, encoding)

    def value(record: Record, name: str, number: int, needed: bool) -> object:
        if name not in record:
            keys = list(record)
            if not needed and not matching(name, keys):
                return None
            name = keys[find_column(name, keys, file.where(number))]
        return record[name]

    wanted = [(name, True) for name in columns] + [(name, False) for name in optional]

    def rows() -> Iterator[Row]:
        for number, _, record in file.entries():
            if record is None:
                yield number, None
            else:
                yield number, [value(record, name, number, needed) for name, needed in wanted]

    return Source(path, rows, locate=file.where)
