"""Lets TRL's trainers take a `Corpus`, and gives `SFTConfig(packing=True)` our packing."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any

import transformers

from .._corpus import Corpus
from . import _hooks, _options, _padding, _pairs, _trainers
from ._corpora import as_one_dataset, is_dict_of_datasets
from ._hooks import swapped
from ._options import Options
from ._rows import Rows

_log = logging.getLogger(__package__)
_DATASETS = ("train_dataset", "eval_dataset")


class RealTokensCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Makes TRL's counter of tokens leave out the tails and fillers that the loader adds."""

    tokens = 0

    def on_log(self, args: object, state: transformers.TrainerState, control: object, **parts: Any) -> None:  # noqa: ANN401
        for name in {"num_tokens", "eval_num_tokens"} & set(parts["logs"]):
            if self.tokens:  # Otherwise the trainer is not TRL's, or has a loader of its own.
                parts["logs"][name] = state.log_history[-1][name] = self.tokens


def _has_corpus(data: object) -> bool:
    return any(isinstance(each, Corpus) for each in (data.values() if isinstance(data, dict) else [data]))


def _require_roles_as_names(corpus: Corpus) -> None:
    """A dataset has no roles, so only its name can say what a column is for."""
    for name, role in corpus.roles.items():
        if role in ("labels", "loss_mask", "prompt_length") and name != role:
            raise ValueError(
                f"snugbatch: GKDTrainer would not apply the column {name!r}; rename it to {role!r}"
            )


def _as_datasets(data: Any, trainer_name: str | None) -> Any:  # noqa: ANN401
    """`data`, with a `datasets.Dataset` in the place of each corpus."""
    import datasets  # TRL depends on it.

    if not _has_corpus(data):
        return data
    if isinstance(data, dict):
        return {name: _as_datasets(each, trainer_name) for name, each in data.items()}
    if trainer_name == "DPOTrainer":
        _pairs.refuse_masks(data.roles)
    if trainer_name == "GKDTrainer":
        _require_roles_as_names(data)
    rows = Rows(data)
    return datasets.Dataset.from_list([rows[number] for number in range(len(rows))])


def _without_packing(args: transformers.TrainingArguments) -> dict[str, Any]:
    """The arguments under which TRL prepares single examples for us to pack.

    It still makes "wrapped" rows itself, since their examples are meant to see each other.
    """
    if not (args.packing or args.eval_packing) or args.packing_strategy == "wrapped":
        return {}
    changes: dict[str, Any] = {"packing": False, "eval_packing": False}
    if args.packing:
        if args.max_length is None:
            raise ValueError("snugbatch: packing=True needs a max_length, which is the width of a row")
        changes |= {"padding_free": False, "max_length": None}
    return changes


@contextmanager
def _beside_a_corpus(
    trainer: transformers.Trainer,
    dataset: Any,  # noqa: ANN401
    args: transformers.TrainingArguments,
) -> Iterator[None]:
    """TRL decides from the training data what is learned of every dataset, but saw only a stand-in."""
    columns = set(getattr(dataset, "column_names", None) or ())
    if not trainer._sft_on_corpus or "input_ids" in columns:
        yield
        return
    if trainer._assistant_only_loss:
        raise ValueError(
            "snugbatch: with assistant_only_loss=True and a Corpus to train on, the evaluation data must "
            "be a Corpus too; make it with snugbatch prepare --messages"
        )
    asked = args.completion_only_loss
    with swapped(
        trainer, completion_only_loss={"prompt", "completion"} <= columns if asked is None else asked
    ):
        yield


def _with_stand_ins(data: Any) -> object:  # noqa: ANN401
    """TRL would copy a corpus row by row, so it gets one row, and the corpus is put back afterwards."""
    if is_dict_of_datasets(data):
        return {name: _with_stand_ins(each) for name, each in data.items()}
    return _as_datasets(Corpus([[0, 0]]), None) if isinstance(data, Corpus) else data


def _put_back(given: Any, prepared: Any) -> object:  # noqa: ANN401
    if is_dict_of_datasets(given):
        return {name: _put_back(each, prepared[name]) for name, each in given.items()}
    return given if isinstance(given, Corpus) else prepared


def _has_own_collator(trainer: transformers.Trainer) -> bool:
    collator = trainer.data_collator
    is_trls = collator is None or _trainers.base_from(collator, "trl")
    return not is_trls and _options.why_not_replaced(collator) is not None


def prepare_dataset(
    trainer: transformers.Trainer,
    prepare: Callable[..., Any],
    dataset: Any,  # noqa: ANN401
    processor: object,
    args: transformers.TrainingArguments,
    *rest: object,
) -> Any:  # noqa: ANN401
    """Wraps TRL's `_prepare_dataset`, which is `prepare`."""
    name = _trainers.trl_name(trainer)
    if isinstance(dataset, Mapping):
        dataset = Corpus(dataset)
    if name == "SFTTrainer" and isinstance(dataset, Corpus):
        return dataset
    dataset = _as_datasets(dataset, name)
    if name == "SFTTrainer":
        if not _has_own_collator(trainer):  # Such a collator may count on rows of one width.
            dataset = _padding.unpadded(dataset)
        wraps = rest[0] and args.packing_strategy == "wrapped"
        with swapped(args, **_without_packing(args)), _beside_a_corpus(trainer, dataset, args):
            prepared = prepare(dataset, processor, args, wraps, *rest[1:])
        if wraps:
            return prepared
    elif name == "DPOTrainer" and _pairs.has_tokenized_pairs(dataset):
        prepared = _pairs.for_dpo(dataset, args.max_length if args.truncation_mode == "keep_start" else None)
    elif name == "RewardTrainer" and _pairs.has_tokenized_pairs(dataset):
        prepared = prepare(_pairs.for_reward(dataset), processor, args, *rest)
    else:
        prepared = prepare(dataset, processor, args, *rest)
    if isinstance(dataset, Sized) and args.process_index == 0:
        _count_dropped(name, dataset, prepared, args.max_length)
    return prepared


def _count_dropped(name: str | None, given: Any, prepared: Sized, max_length: int | None) -> None:  # noqa: ANN401
    """TRL removes some examples without a word, before the loader's report can see them."""
    splits_pairs = name == "KTOTrainer" and "chosen" in given.column_names
    examples = len(given) * (2 if splits_pairs else 1)
    if len(prepared) < examples:
        _log.warning(
            "snugbatch: %s drops %d of %d examples, which are too long for max_length=%s or have no label",
            name,
            examples - len(prepared),
            examples,
            max_length,
        )


@contextmanager
def construction(
    trainer: transformers.Trainer, args: tuple[object, ...], named: dict[str, Any]
) -> Iterator[tuple[tuple[object, ...], dict[str, Any]]]:
    """Yields the arguments that the trainer's own constructor accepts."""
    kind = _trainers.base_from(trainer, "trl")
    if kind is None:
        yield args, named
        return
    _hooks.check_trl(kind)
    positions = list(inspect.signature(kind).parameters)
    given: dict[str, Any] = dict(zip(positions, args, strict=False)) | named
    corpora = {name: given[name] for name in _DATASETS if _has_corpus(given.get(name))}
    config: Any = given.get("args")
    changes = {}
    if kind.__name__ == "SFTTrainer":
        if hasattr(config, "packing"):
            changes = _without_packing(config)
            if "train_dataset" in corpora:  # The corpus's masks say what is learned.
                changes["assistant_only_loss"] = False
                if config.assistant_only_loss and not _has_masks(corpora["train_dataset"]):
                    raise ValueError(
                        "snugbatch: assistant_only_loss=True, but the corpus has neither labels nor a loss "
                        "mask that marks the assistant's turns"
                    )
        trainer.data_collator = given.get("data_collator")  # TRL sets it only after it has prepared the data.
        trainer._sft_on_corpus = "train_dataset" in corpora
        trainer._assistant_only_loss = getattr(config, "assistant_only_loss", False)
        replaced = {name: _with_stand_ins(each) for name, each in corpora.items()}
    elif trainer._loader_options.get("weights") is not None:
        raise ValueError(
            f"snugbatch: {kind.__name__} prepares its own dataset, which has no sources for weights; leave "
            "them out of loader_options, and mix with datasets.interleave_datasets"
        )
    else:
        replaced, corpora = {name: _as_datasets(each, kind.__name__) for name, each in corpora.items()}, {}
    if "eval_dataset" in given:
        replaced.setdefault("eval_dataset", as_one_dataset(given["eval_dataset"]))
    names = positions[: len(args)]
    with swapped(config or trainer, **changes):
        yield (
            tuple(replaced.get(name, item) for name, item in zip(names, args, strict=True)),
            {name: replaced.get(name, item) for name, item in named.items()},
        )
    for name, data in corpora.items():
        setattr(trainer, name, _put_back(data, getattr(trainer, name)))


def _has_masks(corpus: Corpus) -> bool:
    roles = corpus.roles
    return "assistant_masks" in roles or bool({"labels", "loss_mask", "prompt_length"} & set(roles.values()))


def sft_options(trainer: transformers.Trainer, dataset: object) -> Options:
    """What `SFTConfig` says of packing and of long examples."""
    args = trainer.args
    if _trainers.trl_name(trainer) != "SFTTrainer" or args.max_length is None:
        return {}
    if not isinstance(dataset, Corpus) and (not args.packing or args.packing_strategy == "wrapped"):
        return {}  # TRL has cut it.
    overlong = "split" if args.packing and args.packing_strategy != "bfd" else "truncate"
    options = {"max_length": args.max_length, "overlong": overlong}
    if args.truncation_mode == "keep_end" and trainer._loader_options.get("overlong", overlong) == "truncate":
        options["truncation_side"] = "left"
    if args.packing:
        options |= {"layout": "packed", "pad_to_multiple_of": 1}
        if _trainers.has_router_loss(trainer):  # The same tokens in one row, which needs no padding.
            options |= {"layout": "flat", "max_tokens": args.max_length * args.per_device_train_batch_size}
    return options
