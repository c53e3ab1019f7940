"""Checks that each folder of the core includes only itself and the folders before it."""

import re
import sys
from pathlib import Path

# docs/architecture.md says what each holds. The two backends do not include each other.
SHARED = [
    "common",
    "corpus",
    "pieces",
    "objectives",
    "collate",
    "plan",
    "layouts",
    "stream",
    "micro",
    "backend",
    "mix",
    "loader",
]
BACKENDS = ["cpu", "cuda"]


def problems(kernels: Path) -> list[str]:
    found = []
    for file in sorted(path for path in kernels.rglob("*") if path.is_file()):
        folder = file.relative_to(kernels).parts[0]
        if folder not in SHARED + BACKENDS:
            found.append(f"{file}: {folder} has no place in {Path(__file__).name}")
            continue
        earlier = SHARED if folder in BACKENDS else SHARED[: SHARED.index(folder)]
        for included in re.findall(
            r'^\s*#\s*include "([^"/]+)/', file.read_text(encoding="utf-8"), re.MULTILINE
        ):
            if included not in [*earlier, folder, "snugbatch"]:
                found.append(f"{file}: {folder}/ must not include {included}/")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
