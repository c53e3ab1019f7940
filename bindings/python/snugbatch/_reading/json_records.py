"""The objects of a JSON Lines file or of a JSON array, one at a time.

Not parsed by Arrow, which names no line in errors and fails on unused keys of mixed type.
"""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from .common import Row, Source, at_line, find_column, matching, quoted, refuse
from .lines import MOST_CHARACTERS_IN_A_LINE, read_lines, read_pieces

Record = dict[str, Any]
Entry = tuple[int, int, Record | None]
"""A record's number, its length in characters, and the record. The record is None for a blank line."""

_BLOCK = 1 << 16
_LONGEST_WORD = 16  # Such as -Infinity, or a pair of \u escapes.
_NOT_SPACE = re.compile(r"[^ \t\n]")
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


class _Window:
    """The part of a file that is being parsed. The json module parses each value, and this finds the next."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._pieces = path, read_pieces(path, encoding, _BLOCK)
        self._decoder = json.JSONDecoder()
        self._text, self._at = "", 0
        self.line = 1

    def _read_more(self) -> bool:
        """Doubles what is left, so that a long value is parsed only a few times."""
        pieces = [self._text[self._at :]]
        wanted = max(_BLOCK, len(pieces[0]))
        while wanted > 0 and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            wanted -= len(piece)
        self._text, self._at = "".join(pieces), 0
        return len(pieces) > 1

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def refuse(self, problem: str) -> NoReturn:
        refuse(at_line(self._path, self.line), problem)

    def peek(self) -> str:
        """Skips white space. Returns the next character, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def ahead(self) -> str:
        return quoted(self._text[self._at : self._at + 30]) if self.peek() else "the end of the file"

    def take_object(self) -> tuple[int, Record]:
        """Its length, and the object."""
        while True:
            try:
                record, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                self._read_past(error)
                continue
            except (ValueError, RecursionError) as error:
                self.refuse(f"this JSON cannot be read: {error}")
            size = end - self._at
            self._move_to(end)
            return size, record

    def _read_past(self, error: json.JSONDecodeError) -> None:
        """Raises, unless the error may only be that the window ends within the object."""
        offset = error.pos - self._at
        if error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_WORD:
            if len(self._text) - self._at > MOST_CHARACTERS_IN_A_LINE:
                problem = f"this object is longer than the limit of {MOST_CHARACTERS_IN_A_LINE:,} characters"
                self.refuse(f"{problem}; split it into several examples")
            if self._read_more():
                return
        self._move_to(self._at + offset)
        self.refuse(f"this is not JSON: {error.msg.removesuffix(' at')} at {self.ahead()}")


class JsonFile:
    """Records go by their line, or in an array by their index, since an array may be one line."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding
        starts = (piece.lstrip() for piece in read_pieces(path, encoding, _BLOCK))
        self._is_array = next(filter(None, starts), "").startswith("[")
        self._lines = array("q")

    def where(self, number: int) -> str:
        if not self._is_array:
            return at_line(self._path, number)
        return f"{at_line(self._path, self._lines[number])} (item {number} counting from 0)"

    def entries(self) -> Iterator[Entry]:
        return self._array_entries() if self._is_array else _line_entries(self._path, self._encoding)

    def _array_entries(self) -> Iterator[Entry]:
        window = _Window(self._path, self._encoding)
        self._lines = lines = array("q")
        window.take("[")
        while not window.take("]"):
            if lines and not window.take(","):
                window.refuse(f"this is not JSON: it needs ',' or ']' at {window.ahead()}")
            if window.peek() == "]":
                window.refuse("this is not JSON: a comma follows the last object; delete it")
            if window.peek() != "{":
                window.refuse(f"there is no JSON object at {window.ahead()}; {_FORMS}")
            lines.append(window.line)
            yield len(lines) - 1, *window.take_object()
        if window.peek():
            window.refuse(f"the array has ended, but {window.ahead()} follows; {_FORMS}")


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
