"""The resume state as a dict of plain values. docs/formats.md describes it."""

from collections.abc import Mapping
from typing import Any

from . import _core


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and -(2**63) <= value < 2**63


def _is_progress(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) % 3 == 0 and all(map(_is_integer, value))


def _is_fingerprint(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for text in (*value, *value.values()))


# In the order in which the core gives and takes them.
_CHECKS = {
    "version": _is_integer,
    "plan_version": _is_integer,
    "epoch": _is_integer,
    "progress": _is_progress,
    "fingerprint": _is_fingerprint,
}


def save(batcher: _core.Batcher) -> dict[str, Any]:
    return dict(zip(_CHECKS, batcher.state(), strict=True))


def load(batcher: _core.Batcher, state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"snugbatch: a state is the dict that state_dict() gave, not {type(state).__name__}")
    for name, is_valid in _CHECKS.items():
        if name not in state:
            raise ValueError(f"snugbatch: the saved state has no {name!r}")
        if not is_valid(state[name]):
            raise ValueError(f"snugbatch: the saved state's {name!r} is damaged: {state[name]!r:.100}")
        if name == "version":  # Checked first, since a later version may lack the other entries.
            _core.check_state_version(state[name])
    *numbers, fingerprint = (state[name] for name in _CHECKS)
    batcher.load(*numbers, dict(fingerprint))
