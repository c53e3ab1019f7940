"""Turns labels into numbers. All labels are read first, so that ids do not depend on the order of rows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .._reading.common import Source, folded, listed, quoted, refuse

LabelType = Literal["integer", "float", "name"]

_NUMBER_FORMS = ("integer", "whole", "float")
_MOST_NAMES = 100_000
_GREATEST_FLOAT = float(np.finfo(np.float32).max)
_AS_NAMES = "give --label-type name to take each label as a name"

# What databases, spreadsheets and programs write for a missing value. Other spellings of the first two, such
# as "none" and "NONE", are common names of real classes.
_EXACT_MARKS = ("NA", "None")
_FOLDED_MARKS = (
    *("null", "(null)", "\\n", "nil", "undefined", "nan", "-nan", "nat", "<na>", "n/a", "n.a.", "?"),
    *("#n/a", "#na", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#error!"),
)


def number_in(label: object) -> int | float | None:
    if isinstance(label, int):
        return int(label)
    text = str(label)
    if "_" in text:
        return None
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else None
    return None


def _spelling(label: object) -> str:
    """Without the spaces, plus sign or ".0" that programs add to a number. Codes such as "01" stay apart."""
    return re.sub(r"\.0*$", "", str(label).strip().removeprefix("+"))


class Labels:
    """Call `add` for every label, then `finish`, and then `encode`."""

    def __init__(self, column: str, kind: LabelType | None, names: Sequence[str] | None) -> None:
        self.column = column
        self.kind: LabelType | None = "name" if names else kind
        self.names: list[str] | None = None
        if names:
            self._set_names(names)
        self._total, self._last, self._terms = 0.0, 0.0, 0
        self._counts: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}
        self._number_spellings: dict[int, str] = {}
        self._respelled: tuple[str, str, str] | None = None  # A location, its label and an earlier spelling.
        self._first: dict[str, tuple[str, object]] = {}  # For each form, its first location and label.
        self._least, self._greatest = math.inf, -math.inf

    def use_class_names(self, sources: Sequence[Source]) -> None:
        """Takes the names that the files give their classes, unless the user has said otherwise."""
        names = next((source.class_names for source in sources if source.class_names), None)
        if names and self.names is None and self.kind in (None, "name"):
            self._set_names(names)

    def _set_names(self, names: Sequence[str]) -> None:
        self.kind, self.names = "name", list(names)
        self._ids = {name: number for number, name in enumerate(names)}
        if len(self._ids) != len(names):
            refuse(f"column {self.column!r}", f"a name comes twice in {listed(names)}")
        alike = Counter(map(folded, names))
        self._folded_ids = {folded(name): i for name, i in self._ids.items() if alike[folded(name)] == 1}
        self._numbers_are_ids = all(number_in(name) is None for name in names)

    def add(self, label: object, source: Source, number: int) -> None:
        form, problem = self._classify(label, source)
        if problem:
            refuse(source.where(number), f"column {self.column!r} has {quoted(label)}, {problem}")
        if form not in self._first:
            self._first[form] = source.where(number), label
        if form in ("integer", "whole") and self.kind is None and self._respelled is None:
            earlier = self._earlier_spelling(label)
            if _spelling(earlier) != _spelling(label):
                self._respelled = source.where(number), str(label), earlier

    def _earlier_spelling(self, label: object) -> str:
        value = int(number_in(label) or 0)
        if len(self._number_spellings) < _MOST_NAMES:  # More numbers than that are not codes of classes.
            self._number_spellings.setdefault(value, str(label))
        return self._number_spellings.get(value, str(label))

    def _classify(self, label: object, source: Source) -> tuple[str, str | None]:
        """The label's form, and its problem if any.

        The forms are name, mark ("NULL"), boolean, integer, float and whole ("2.0").
        """
        if label is None or not str(label).strip() or (isinstance(label, float) and not math.isfinite(label)):
            return "", "but every example needs a label"
        if "\0" in str(label):
            return "", "but a label holds no NUL character"
        if isinstance(label, list | dict | bytes):
            return "", "but a label is one number or one name"
        if self.names is not None:
            known = self._id(label, source)
            if known is None:
                return "", f"which is none of {listed(self.names)}"
            self._counts[self.names[known] if known >= 0 else ""] += 1
            return "name", None
        number = None if self.kind == "name" else number_in(label)
        if number is None:
            name = str(label).strip()
            is_mark = self.kind is None and (name in _EXACT_MARKS or folded(name) in _FOLDED_MARKS)
            return "mark" if is_mark else "name", self._add_name(name)
        whole = number == int(number) and -(2**63) <= number < 2**63
        if abs(number) > _GREATEST_FLOAT or (self.kind == "integer" and not whole):
            return "", f"which is no {'64-bit integer' if self.kind == 'integer' else '32-bit float'}"
        if isinstance(number, int) and not whole and self.kind is None:
            return "", f"which is no 64-bit integer; give --label-type float, or {_AS_NAMES}"
        self._least, self._greatest = min(self._least, number), max(self._greatest, number)
        self._total, self._last = self._total + number, number
        self._terms += number != 0
        if isinstance(number, int) and whole:
            return "boolean" if isinstance(label, bool) else "integer", None
        return "whole" if whole and not source.typed else "float", None

    def _add_name(self, name: str) -> str | None:
        if self.kind in ("integer", "float"):
            return "which is not a finite number"
        if name not in self._counts:
            if len(self._counts) == _MOST_NAMES:
                return f"after {_MOST_NAMES:,} other names; is this the right column?"
            key = (folded(name).rstrip(".") or name) if self.kind is None else folded(name)
            other = self._spellings.setdefault(key, name)
            if other != name:
                remedy = "mend it, or list the classes with --label-names, which ignores letter case"
                return f"but earlier {other!r}; {remedy}"
            numeric = any(map(str.isdigit, name)) and not any(map(str.isalpha, name))
            if numeric and self.kind is None:
                return f"which may be a number; write numbers as 1234.5, or {_AS_NAMES}"
        self._counts[name] += 1
        return None

    def _id(self, label: object, source: Source) -> int | None:
        if source.class_names and isinstance(label, int):
            if label == -1:  # How datasets marks the examples of a test set.
                return -1
            if not 0 <= label < len(source.class_names):
                return None
            label = source.class_names[label]
        name = str(label).strip()
        for key in (label, name):
            if key in self._ids:
                return self._ids[str(key)]
        if folded(name) in self._folded_ids:
            return self._folded_ids[folded(name)]
        number = number_in(label) if self._numbers_are_ids else None
        return int(number) if number is not None and number in range(len(self._ids)) else None

    def restart_sum(self) -> None:
        self._total = self._last = 0.0
        self._terms = 0

    def ends_with_sum(self) -> bool:
        """Whether the last label is the sum of those before it. Repeating the only one but 0 is no sum."""
        return self._last != 0 and self._terms > 2 and math.isclose(self._total, 2 * self._last, rel_tol=1e-3)

    def _refuse_doubtful(self) -> None:
        """Labels whose type the user has not given must leave no doubt about it."""
        column = f"column {self.column!r}"
        if "mark" in self._first:
            where, mark = self._first["mark"]
            remedy = f"mend or delete this example, or if it is a class, {_AS_NAMES}"
            refuse(where, f"{column} has {quoted(mark)}, which usually marks a missing value; {remedy}")
        for odd, usual, remedy in (
            ("name", (*_NUMBER_FORMS, "boolean"), _AS_NAMES),
            ("boolean", _NUMBER_FORMS, "give --label-type integer or float to take true as 1"),
        ):
            numbers = [first for form, first in self._first.items() if form in usual]
            if odd in self._first and numbers:
                (where, label), (other_where, other) = self._first[odd], numbers[0]
                problem = f"has {quoted(label)}, among numbers such as {quoted(other)} ({other_where})"
                refuse(where, f"{column} {problem}; mend it, or {remedy}")
        if self._respelled and "float" not in self._first:
            where, label, earlier = self._respelled
            remedy = (
                "give --label-type integer if they are the same number, "
                "or --label-type name if they are different classes"
            )
            refuse(where, f"{column} has {quoted(label)}, but earlier {quoted(earlier)}; {remedy}")

    def finish(self) -> None:
        """Decides the type of the labels, and the ids of their names."""
        if self.kind is None:
            self._refuse_doubtful()
            self.kind = "name" if "name" in self._first else "float" if "float" in self._first else "integer"
        if self.kind == "name" and self.names is None:
            # Numbers are sorted by value, so that 10 follows 9.
            by_value = all(number_in(name) is not None for name in self._counts)
            self._set_names(sorted(sorted(self._counts), key=float) if by_value else sorted(self._counts))

    def encode(self, labels: Sequence[object], source: Source) -> NDArray[np.int64] | NDArray[np.float32]:
        if self.kind == "name":
            return np.array([self._id(label, source) for label in labels], np.int64)
        numbers = [number_in(label) for label in labels]
        return np.array(numbers, np.float32) if self.kind == "float" else np.array(numbers, np.int64)

    def describe(self) -> str:
        if self.names is not None:
            shown = [f"{i} {quoted(name)} ({self._counts[name]:,})" for i, name in enumerate(self.names[:20])]
            shown += [f"and {len(self.names) - 20:,} more"] * (len(self.names) > 20)
            return ", ".join(shown + [f"-1 for no label ({self._counts['']:,})"] * (self._counts[""] > 0))
        if not self._first:  # Words may all have the tag -100.
            return "all missing"
        if self.kind == "float":
            return f"floats from {self._least:g} to {self._greatest:g}"
        text = f"integers from {int(self._least)} to {int(self._greatest)}"
        if written := self._first.get("whole"):
            text += f", written as {quoted(written[1])}; --label-type float makes them floats"
        return text
