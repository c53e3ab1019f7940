"""Makes one corpus of the tables that were read from several files."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .._arrow import decoded, holds_numbers, label_names_of
from .._corpus import Corpus
from .common import Part, Roles, listed, refuse


def _has_zero(column: pa.ChunkedArray) -> bool:
    column = decoded(column)
    if not holds_numbers(column.type) or not pa.types.is_nested(column.type):
        return False
    return pc.all(pc.list_flatten(column, recursive=True).cast(pa.bool_())).as_py() is False


def _without_idle_masks(parts: Sequence[Part]) -> list[Part]:
    """A mask that nobody asked for, and that marks no padding, may be missing from some files or rows."""
    needed = {name for part in parts for name in part.extra_masks if _has_zero(part.table[name])}
    idle = [[name for name in part.extra_masks if name not in needed] for part in parts]
    return [
        part._replace(
            table=part.table.drop_columns(names),
            extra_masks=[name for name in part.extra_masks if name in needed],
        )
        for part, names in zip(parts, idle, strict=True)
    ]


def _kept_names(table: pa.Table) -> list[str]:
    return sorted(field.name for field in table.schema if not pa.types.is_string(field.type))


def _joined(parts: Sequence[Part], roles: Roles) -> pa.Table:
    first_path, first, *_ = parts[0]
    schema = first.schema
    for path, table, *_ in parts[1:]:
        if (own := _kept_names(table)) != (expected := _kept_names(first)):
            refuse(path, f"it has the columns {listed(own)}, but {first_path} has {listed(expected)}")
        if label_names_of(table.schema, roles) != label_names_of(first.schema, roles):
            refuse(path, f"its labels have other names than those of {first_path}")
        try:
            schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        except pa.ArrowException as error:
            refuse(path, f"its columns have other types than those of {first_path}: {error}")
    return pa.concat_tables([part.table for part in parts], promote_options="permissive")


def corpus_of(
    parts: Sequence[Part],
    columns: Sequence[str] | None,
    roles: Roles,
    check: Callable[[Corpus], object] | None = None,
) -> Corpus:
    """A ValueError, even one from `check`, names the file at fault and counts its rows from there."""
    parts = _without_idle_masks(parts)
    table, masks = _joined(parts, roles), parts[0].extra_masks
    try:
        corpus = Corpus(table, columns=columns, roles=roles)
        if columns is None and masks:  # The corpus keeps those that belong to the other columns.
            corpus = corpus.select([name for name in corpus.columns if name not in masks])
        if check:
            check(corpus)
    except ValueError as error:
        if len(parts) > 1:
            for part in parts:
                corpus_of([part], columns, roles, check)
        where = parts[0].path if len(parts) == 1 else f"{parts[0].path} and the shards after it"
        refuse(where, str(error).removeprefix("snugbatch: "))
    return corpus
