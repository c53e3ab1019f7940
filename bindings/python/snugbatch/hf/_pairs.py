"""From rows with `chosen_input_ids` and `rejected_input_ids` to the columns of TRL's preference trainers."""

from collections.abc import Mapping
from typing import Any

from ._padding import without_padding

_SIDES = ("chosen", "rejected")
_READ = tuple(f"{side}_{name}" for side in _SIDES for name in ("input_ids", "attention_mask"))


def has_tokenized_pairs(dataset: Any) -> bool:  # noqa: ANN401
    return {f"{side}_input_ids" for side in _SIDES} <= set(dataset.column_names or ())


def _whole(row: Mapping[str, Any]) -> dict[str, list[int]]:
    return {f"{side}_ids": without_padding(row, f"{side}_")[f"{side}_input_ids"] for side in _SIDES}


def _after_prompt(row: Mapping[str, Any]) -> dict[str, list[int]]:
    chosen, rejected = _whole(row).values()
    shortest = min(len(chosen), len(rejected))
    shared = next((index for index in range(shortest) if chosen[index] != rejected[index]), shortest - 1)
    prompt = int(row.get("prompt_length", shared))
    if not 0 < prompt <= shared:
        raise ValueError(
            f"snugbatch: DPO needs both sequences of a pair to start with one prompt and to go on after it, "
            f"but the pair that starts with {chosen[:5]} and {rejected[:5]} shares {shared} such tokens, and "
            f"needs {max(prompt, 1)}"
        )
    return {"prompt_ids": chosen[:prompt], "chosen_ids": chosen[prompt:], "rejected_ids": rejected[prompt:]}


def _refuse_separate_prompt(dataset: Any) -> None:  # noqa: ANN401
    columns = set(dataset.column_names)
    if {f"{side}_ids" for side in _SIDES} <= columns:  # `for_dpo` made these, and `evaluate` prepares again.
        columns.discard("prompt_ids")
    for name in {"prompt_input_ids", "prompt_ids"} & columns:
        raise ValueError(
            f"snugbatch: the column {name!r} would not be used, since chosen_input_ids and "
            "rejected_input_ids must each start with the prompt; put it there, and remove the column"
        )


def for_reward(dataset: Any) -> Any:  # noqa: ANN401
    _refuse_separate_prompt(dataset)
    read = [name for name in _READ if name in dataset.column_names]
    return dataset.with_format(None).map(_whole, remove_columns=read)


def refuse_masks(roles: Mapping[str, str | None]) -> None:
    """Columns that say what is learned, by their role or by their name. DPO knows only a prompt's length."""
    for name, role in roles.items():
        is_named_so = name.startswith(_SIDES) and name.endswith(("labels", "mask", "masks", "length"))
        if (is_named_so or role in ("loss_mask", "prompt_length")) and name not in (*_READ, "prompt_length"):
            raise ValueError(
                f"snugbatch: DPOTrainer would not apply the column {name!r}; remove it, and give the "
                "length of the pair's prompt in a column named prompt_length"
            )


def for_dpo(dataset: Any, max_length: int | None) -> Any:  # noqa: ANN401
    """The prompt is the first `prompt_length` tokens, or else the tokens that a pair starts with."""
    _refuse_separate_prompt(dataset)
    refuse_masks(dict.fromkeys(dataset.column_names))
    dataset = dataset.with_format(None).map(_after_prompt)
    if max_length is not None:  # As TRL does, since nothing of such a pair's answers is left.
        dataset = dataset.filter(lambda row: len(row["prompt_ids"]) < max_length)
    return dataset
