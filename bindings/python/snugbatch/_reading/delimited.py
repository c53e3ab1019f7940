"""TSV and CSV. A file does not state its separator or its quoting, so a first pass works them out."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from .common import (
    Row,
    Source,
    at_line,
    counted,
    find_column,
    find_optional,
    listed,
    matching,
    quoted,
    refuse,
    suffix_of,
)
from .lines import MOST_CHARACTERS_IN_A_LINE, read_lines

Quotes = Literal["csv", "literal"]

_SEPARATORS = "\t,;|"
_LINES_SEARCHED_FOR_A_HEADER = 30
_FIELDS_REMEDY = "mend the line, or see --separator and --quotes"
_QUOTES_REMEDY = "--quotes csv if quotes enclose fields, or --quotes literal if they are part of the text"


@dataclass(frozen=True)
class TextOptions:
    """What the user said about a file. An option that is None is worked out from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    quotes: Quotes | None = None
    header: bool = True
    label: str | None = None
    """The column of labels, which is never empty and holds no separator."""
    one_per_line: bool = False
    """Whether each line is an example, even if the file looks like a format whose records span lines."""


class _Record(NamedTuple):
    line: int
    fields: list[str]
    text: str
    """The record's lines, unparsed."""

    def is_empty(self) -> bool:
        return not "".join(self.fields).strip()


class _BadLineError(ValueError):
    """A line that does not fit the dialect."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"snugbatch: {at_line(path, line)}: {problem}")
        self.line = line


@dataclass(frozen=True)
class _Dialect:
    """A file, and one choice of separator and quoting to read it with."""

    path: Path
    encoding: str
    header: bool
    separator: str
    quotes: Quotes = "csv"
    spaced: bool = False
    """Whether a space follows each separator."""
    label: str | None = None

    def records(self) -> Iterator[_Record]:
        taken: list[str] = []

        def lines() -> Iterator[str]:
            size = 0
            for line in read_lines(self.path, self.encoding):
                size = size + len(line) if taken else len(line)
                if taken and size > MOST_CHARACTERS_IN_A_LINE:  # Bounds what an unclosed quote can take.
                    raise csv.Error(f"quotes make a row of over {MOST_CHARACTERS_IN_A_LINE:,} characters")
                taken.append(line)
                yield line

        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quotes == "csv" else csv.QUOTE_NONE
        reader = csv.reader(
            lines(), delimiter=self.separator, quoting=quoting, skipinitialspace=self.spaced, strict=True
        )
        number = 1
        try:
            for fields in reader:
                yield _Record(number, fields, "".join(taken))
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            unclosed = "expected" in str(error)  # Otherwise the row is too long.
            problem = "a quote opens a field, and does not close at its end" if unclosed else str(error)
            if self.quotes == "csv":
                problem += "; mend the line, or give --quotes literal if quotes are part of the text"
            raise _BadLineError(self.path, number, problem) from None

    def names(self, first: _Record) -> list[str]:
        return first.fields if self.header else [str(i + 1) for i in range(len(first.fields))]

    def checked_records(self) -> Iterator[_Record]:
        """Every record but the header. Each is empty, or has a field for each column and no more."""
        first = shortest = None
        width = 0
        labels: list[int] = []
        doubtful = None
        for record in self.records():
            if record.is_empty():
                yield record
                continue
            if first is None or shortest is None:
                first = shortest = record
                width = max(i + 1 for i, name in enumerate(self.names(first)) if name.strip())
                labels = matching(self.label, self.names(first)) if self.label else []
                if self.header:
                    continue
            count = len(record.fields)
            if count < width or "".join(record.fields[width:]).strip():
                problem = f"{self._miscount(record, first.line, width)}; {_FIELDS_REMEDY}"
                raise _BadLineError(self.path, record.line, problem)
            if self.header and record.fields == first.fields and width > 1:
                raise _BadLineError(self.path, record.line, "the header comes again; delete this line")

            # Trailing empty fields are harmless only if every line has them, so track the shortest line.
            longer = count > width and self._may_be_shifted(record.fields, width, labels)
            if longer and (doubtful is None or count > len(doubtful.fields)):
                doubtful = record
            if count < len(shortest.fields):
                shortest = record
            if doubtful and len(doubtful.fields) > len(shortest.fields):
                miscount = self._miscount(doubtful, shortest.line, len(shortest.fields))
                problem = (
                    f"{miscount}, so a {self.separator!r} in a text may have shifted its columns; put that "
                    "text in quotes, or give every line, the header too, the same number of fields"
                )
                raise _BadLineError(self.path, doubtful.line, problem)
            yield record

    def _may_be_shifted(self, fields: list[str], width: int, labels: list[int]) -> bool:
        """Whether the extra fields could be real columns, which a separator in a text moved right."""
        last = max(i for i, field in enumerate(fields) if field.strip())
        if self.separator != "\t":
            return not (last in labels and last == width - 1)
        # A shift would leave the label empty, or only add blank space to the one text.
        return last not in labels and any(i not in labels for i in range(last))

    def _miscount(self, record: _Record, other_line: int, other_count: int) -> str:
        text, fields = quoted(record.text.rstrip("\n")), counted(len(record.fields), "field")
        return f"{text} has {fields} separated by {self.separator!r}, but line {other_line} has {other_count}"


@dataclass
class _Survey:
    """What a pass over the whole file found. A number is the first line where a thing was seen."""

    bad_line: _BadLineError | None = None
    enclosed: int | None = None
    """Has a field in quotes."""
    escaped: int | None = None
    """Is quoted as only a program would: with doubled quotes, or in the header."""
    bare: int | None = None
    """Has a quote in a field that is not in quotes, which a CSV writer would never produce."""
    joined: int | None = None
    """Has a field that runs on into the next line."""
    always_enclosed: bool = True
    """Whether every row has quotes. In a file with no header, this shows that quotes enclose fields."""


def _survey(dialect: _Dialect) -> _Survey:
    found = _Survey()
    try:
        for record in dialect.checked_records():
            if '"' not in record.text:
                found.always_enclosed &= record.is_empty()
                continue
            for field in record.fields:
                enclosed = '"' + field.replace('"', '""') + '"' in record.text
                if '"' in field and enclosed:
                    found.escaped = found.escaped or record.line
                elif '"' in field:
                    found.bare = found.bare or record.line
                if "\n" in field:
                    found.joined = found.joined or record.line
            if record.text.count('"') > "".join(record.fields).count('"'):
                found.enclosed = found.enclosed or record.line
    except _BadLineError as bad_line:
        found.bad_line = bad_line
    return found


def _choose_quotes(dialect: _Dialect, header_is_quoted: int | None) -> Quotes:
    """CSV is always quoted. TSV often is not, and then a stray quote must not be allowed to join rows."""
    is_tsv = dialect.separator == "\t"
    as_csv = _survey(dialect)
    escaped = header_is_quoted or as_csv.escaped
    if as_csv.bad_line and not is_tsv:
        raise as_csv.bad_line
    if not as_csv.bad_line and not as_csv.joined and not (is_tsv and as_csv.enclosed):
        return "csv"
    if bad_line := _survey(replace(dialect, quotes="literal")).bad_line:
        if as_csv.bad_line:
            raise max(as_csv.bad_line, bad_line, key=lambda each: each.line)
        if not (as_csv.joined and as_csv.bare):
            return "csv"

    # Does the file show how it was written?
    stray = as_csv.bad_line.line if as_csv.bad_line else as_csv.bare
    if is_tsv and stray and not escaped and not bad_line:
        return "literal"
    if not stray and not as_csv.joined and (escaped or (as_csv.always_enclosed and not dialect.header)):
        return "csv"
    if as_csv.joined:
        line, doubt = as_csv.joined, "a quote here either joins the next line to this row, or is text"
    elif stray:
        line, doubt = stray, f"a quote here is text, but on line {escaped} quotes enclose a field"
    else:
        line, doubt = as_csv.enclosed or 1, "the quotes here either enclose a field, or are text"
    raise _BadLineError(dialect.path, line, f"{doubt}; give {_QUOTES_REMEDY}")


def _split(line: str, separator: str, quotes: Quotes | None) -> list[str]:
    if quotes != "literal":
        with suppress(csv.Error):  # The pass over the whole file reports it.
            return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    return line.rstrip("\n").split(separator)


def _choose_separator(path: Path, top: dict[int, str], columns: Sequence[str], options: TextOptions) -> str:
    """The separator that splits the header into the wanted columns."""
    usual = "," if suffix_of(path) == ".csv" else "\t"
    candidates = options.separator or usual + _SEPARATORS.replace(usual, "")
    number, first = next(iter(top.items()))
    if not options.header:
        other = next((each for each in candidates if each in first), candidates[0])
        if other != candidates[0]:
            remedy = "say which separates fields with --separator"
            raise _BadLineError(path, number, f"there is no {usual!r} in it, but a {other!r}; {remedy}")
        return other

    def separator_of(line: str) -> str | None:
        headers = ((each, _split(line, each, options.quotes)) for each in candidates)
        return next((each for each, names in headers if all(matching(name, names) for name in columns)), None)

    if separator := separator_of(first):
        return separator
    if later := next((each for each, line in top.items() if separator_of(line)), None):
        problem = f"this is not the header, which is on line {later}; delete what is above it"
        raise _BadLineError(path, number, problem)
    names = max((_split(first, each, options.quotes) for each in candidates), key=len)
    missing = next(name for name in columns if not matching(name, names))
    remedy = "with --no-header columns go by number, and --separator names what lies between them"
    raise _BadLineError(path, number, f"there is no column {missing!r}, only {listed(names)}; {remedy}")


def open_delimited(
    path: Path, columns: Sequence[str], optional: Sequence[str], options: TextOptions
) -> Source:
    csv.field_size_limit(MOST_CHARACTERS_IN_A_LINE)
    blank = _SEPARATORS + '"' + (options.separator or "")
    lines = enumerate(read_lines(path, options.encoding), 1)
    filled = ((number, line) for number, line in lines if "".join(line.split()).strip(blank))
    top = dict(islice(filled, _LINES_SEARCHED_FOR_A_HEADER))
    if not top:
        refuse(path, "there is no example in it")
    number, line = next(iter(top.items()))
    separator = _choose_separator(path, top, columns, options)
    spaced = (
        options.header and separator in ",;|" and 0 < line.count(separator) == line.count(separator + " ")
    )
    dialect = _Dialect(path, options.encoding, options.header, separator, spaced=spaced, label=options.label)
    header_is_quoted = number if options.header and line.startswith('"') else None
    dialect = replace(dialect, quotes=options.quotes or _choose_quotes(dialect, header_is_quoted))

    first = next(record for record in dialect.records() if not record.is_empty())
    names, where = dialect.names(first), at_line(path, first.line)
    indices = [*(find_column(name, names, where) for name in columns), *find_optional(optional, names, where)]

    def rows() -> Iterator[Row]:
        for record in dialect.checked_records():
            if record.is_empty():
                yield record.line, None
            else:
                yield record.line, [None if index is None else record.fields[index] for index in indices]

    return Source(path, rows)
