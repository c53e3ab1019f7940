"""Numbers and tables as Markdown."""

from collections.abc import Iterator, Sequence

from reporting.results import divide

ABSENT = "–"
NO_GPU = "not measured on a GPU yet"

Row = dict[str, str]


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ABSENT
    digits = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3
    return f"{value:,.{digits}f}{unit}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    if seconds >= 1:
        return number(seconds, " s")
    return number(seconds * 1e3, " ms") if seconds >= 1e-3 else number(seconds * 1e6, " µs")


def ratio(top: float | None, bottom: float | None) -> str:
    return number(divide(top, bottom), "×")


def percent(share: float | None) -> str:
    return number(divide(share, 0.01), "%")


def without_column(text: str, name: str) -> str:
    """Markdown that holds one table, less the column with this heading."""
    lines = [line.split("|") if line.startswith("|") else [line] for line in text.split("\n")]
    column = next((cells.index(f" {name} ") for cells in lines if f" {name} " in cells), None)
    return "\n".join("|".join(cell for i, cell in enumerate(cells) if i != column) for cells in lines)


def table(title: str, note: str, rows: Sequence[Row]) -> Iterator[str]:
    """A table under its title, if any, less the columns that hold nothing. Nothing if there are no rows."""
    if not rows:
        return
    columns = [column for column in rows[0] if any(row[column] != ABSENT for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    heading = f"### {title}\n\n" if title else ""
    yield f"{heading}{note}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
