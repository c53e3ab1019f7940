"""Copies a compilation database, leaving out what clang-tidy cannot read: tidy_database.py IN OUT."""

import json
import re
import sys
from pathlib import Path

PRECOMPILED_HEADER = re.compile(r" -Winvalid-pch| -include \S*cmake_pch\S*")


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    entries = [
        {**entry, "command": PRECOMPILED_HEADER.sub("", entry["command"])}
        for entry in json.loads(source.read_text())
        if entry["file"].endswith(".cpp")
    ]
    target.write_text(json.dumps(entries, indent=1))


if __name__ == "__main__":
    main()
