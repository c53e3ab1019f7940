"""What `prepare` and `inspect` share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, get_args

from .._columns import Role
from .._corpus import Corpus
from .._reading.common import Roles, refuse
from .sequences import check_sequences


def refuse_flags(problem: str) -> NoReturn:
    raise argparse.ArgumentError(None, problem)


def in_bytes(count: int) -> str:
    for unit, size in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _column_and_role(text: str) -> tuple[str, str]:
    column, _, role = text.rpartition("=")
    if not column or role not in get_args(Role):
        roles = ", ".join(get_args(Role))
        raise argparse.ArgumentTypeError(f"{text!r} must be COLUMN=ROLE, where ROLE is one of {roles}")
    return column, role


def add_role_flag(group: argparse._ArgumentGroup) -> None:
    meaning = f"what a column of tokenized data means: {', '.join(get_args(Role))}; repeat it for others"
    group.add_argument("--role", action="append", type=_column_and_role, metavar="COLUMN=ROLE", help=meaning)


def roles_from(arguments: argparse.Namespace) -> Roles:
    roles: dict[str, str] = {}
    for column, role in arguments.role or ():
        if roles.setdefault(column, role) != role:
            refuse_flags(f"--role gives {column!r} two roles, {roles[column]} and {role}")
        if arguments.columns is not None and column not in arguments.columns:
            refuse_flags(f"--role names {column!r}, which --columns leaves out")
    return roles


def declared(corpus: Corpus, path: Path, columns: Sequence[str] | None, roles: Roles) -> Corpus:
    """The chosen columns of a mapped corpus, checked. Roles come first, so that a sequence keeps its mask."""
    try:
        corpus = corpus.with_roles(roles)
        corpus = corpus if columns is None else corpus.select(columns)
        check_sequences(corpus)
    except ValueError as error:
        refuse(path, str(error).removeprefix("snugbatch: "))
    return corpus
