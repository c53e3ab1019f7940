"""Rewrites a JSON file as lines of `path<TAB>leaf`, so that the C++ tests need no JSON library.

Usage: flatten_json.py INPUT OUTPUT
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path


def words(value: object) -> Iterator[str]:
    """The scalars in nested lists, in order."""
    if isinstance(value, list):
        for item in value:
            yield from words(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def leaves(value: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    """A line for each scalar, and for each list that holds no objects."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, str(key)))
    else:
        yield ".".join(path) + "\t" + " ".join(words(value)).replace("\n", " ") + "\n"


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text("".join(leaves(json.loads(source.read_bytes()))), encoding="utf-8")
