"""The resume state as a dict of plain values. docs/formats.md describes it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

from . import _core


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and -(2**63) <= value < 2**63


def _is_list(value: object, is_item: Callable[[Any], bool]) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) and all(map(is_item, value))


def _is_progress(value: object) -> bool:
    return _is_list(value, _is_integer) and len(value) % 3 == 0


def _is_weights(value: object) -> bool:
    return _is_list(value, lambda weight: isinstance(weight, float) or _is_integer(weight))


def _pairs_of(is_first: Callable[[Any], bool], is_second: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def is_pair(pair: object) -> bool:
        return isinstance(pair, list | tuple) and len(pair) == 2 and is_first(pair[0]) and is_second(pair[1])

    return lambda value: _is_list(value, is_pair)


def _is_fingerprint(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for text in (*value, *value.values()))


# In the order in which the core gives and takes them.
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "version": _is_integer,
    "plan_version": _is_integer,
    "epoch": _is_integer,
    "progress": _is_progress,
    "fingerprint": _is_fingerprint,
    "resizes": _pairs_of(_is_fingerprint, _is_progress),
    "weights": _pairs_of(_is_integer, _is_weights),
    "walk": lambda value: _is_list(value, _is_integer),
}
_ADDED_IN_VERSION_2 = ("resizes", "weights", "walk")


def save(batcher: _core.Batcher) -> dict[str, Any]:
    state = dict(zip(_CHECKS, batcher.state(), strict=True))
    return {
        name: item for name, item in state.items() if state["version"] > 1 or name not in _ADDED_IN_VERSION_2
    }


def load(batcher: _core.Batcher, state: Mapping[str, Any], resize: bool = False) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"snugbatch: a state is the dict that state_dict() gave, not {type(state).__name__}")
    if not isinstance(resize, bool):
        raise TypeError(f"snugbatch: resize is {resize!r} but must be True or False")
    if state.get("version") == 1:
        state = {**state, **dict.fromkeys(_ADDED_IN_VERSION_2, ())}
    for name, is_valid in _CHECKS.items():
        if name not in state:
            raise ValueError(f"snugbatch: the saved state has no {name!r}")
        if not is_valid(state[name]):
            raise ValueError(f"snugbatch: the saved state's {name!r} is damaged: {state[name]!r:.100}")
        if name == "version":  # Checked first, since a later version may lack the other entries.
            _core.check_state_version(state[name])
    *numbers, fingerprint, resizes, weights, walk = (state[name] for name in _CHECKS)
    resizes = [(dict(sizes), progress) for sizes, progress in resizes]
    batcher.load(*numbers, dict(fingerprint), resizes, weights, walk, resize)
