"""Removes stored padding before TRL prepares a dataset, since TRL cuts and packs ids without their mask."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa


def without_padding(row: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The row, in which each list with this prefix and the mask's length has only the mask's range."""
    name, mask_name = f"{prefix}input_ids", f"{prefix}attention_mask"
    mask = row.get(mask_name) or []
    if 0 not in mask:
        return dict(row)
    tokens = mask.count(1)
    begin = mask.index(1) if tokens else 0
    if mask != [0] * begin + [1] * tokens + [0] * (len(mask) - begin - tokens):
        problem = "is not one run of ones between zeros"
    elif len(row[name]) not in (len(mask), tokens):  # With the second, the ids have lost their padding.
        problem = f"has {len(mask)} values for {len(row[name])} ids"
    else:
        return dict(row) | {
            column: values[begin : begin + tokens]
            for column, values in row.items()
            if column.startswith(prefix) and isinstance(values, list) and len(values) == len(mask)
        }
    raise ValueError(
        f"snugbatch: cannot tell where the padding of {name!r} is, since {mask_name!r} {problem} in the row "
        f"that starts with {row[name][:5]}; tokenize again, or remove the mask if no row is padded"
    )


def unpadded(dataset: Any) -> Any:  # noqa: ANN401
    """A dataset with no padding stays as it is, and so does a kind of dataset that is refused later."""
    names = set(getattr(dataset, "column_names", None) or ())
    if not ({"input_ids", "attention_mask"} <= names and hasattr(dataset, "data")):
        return dataset
    chunks = dataset.data.column("attention_mask").chunks
    has_zeros = any(chunk.flatten().cast(pa.bool_()).false_count for chunk in chunks)
    is_read_as_stored = dataset.format["type"] != "custom"
    return dataset.with_format(None).map(without_padding) if has_zeros and is_read_as_stored else dataset
