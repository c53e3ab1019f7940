"""The resume state as a dict of plain values. docs/formats.md describes it."""

from collections.abc import Mapping
from typing import Any

from . import _core

# In the order in which the core gives and takes them. [x] is any number of x, and (x, y) is a pair.
_FORMS = {
    "version": int,
    "plan_version": int,
    "epoch": int,
    "progress": [int],
    "fingerprint": dict,
    "resizes": [(dict, [int])],
    "weights": [(int, [float])],
    "walk": [int],
}
_ADDED_IN_VERSION_2 = ("resizes", "weights", "walk")


def _fits(value: object, form: object) -> bool:
    if isinstance(form, list | tuple):
        if not isinstance(value, list | tuple):
            return False
        forms = form * len(value) if isinstance(form, list) else form
        return len(value) == len(forms) and all(map(_fits, value, forms))
    if form is dict:
        return isinstance(value, Mapping) and all(isinstance(text, str) for text in (*value, *value.values()))
    is_integer = isinstance(value, int) and -(2**63) <= value < 2**63
    return is_integer or (form is float and isinstance(value, float))


def save(batcher: _core.Batcher) -> dict[str, Any]:
    state = dict(zip(_FORMS, batcher.state(), strict=True))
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
    for name, form in _FORMS.items():
        if name not in state:
            raise ValueError(
                f"snugbatch: the saved state has no {name!r}; give the dict that the loader's state_dict() "
                f"gave, and not one with the keys {list(state)!r:.100}"
            )
        if not _fits(state[name], form):
            raise ValueError(f"snugbatch: the saved state's {name!r} is damaged: {state[name]!r:.100}")
        if name == "version":  # Checked first, since a later version may lack the other entries.
            _core.check_state_version(state[name])
    *numbers, fingerprint, resizes, weights, walk = (state[name] for name in _FORMS)
    resizes = [(dict(sizes), progress) for sizes, progress in resizes]
    batcher.load(*numbers, dict(fingerprint), resizes, weights, walk, resize)
