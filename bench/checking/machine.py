"""What this machine has, with the kit that was packed for it."""

import json
import os
import re
import subprocess
from functools import cached_property
from pathlib import Path

from checking.commands import Environment, environment

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / ".gpu-kit"
PACK = "run bench/gpu-check-pack where there is a network, and bring .gpu-kit/ along"

LIST_PACKAGES = """
import importlib.metadata as metadata, importlib.util as util, json, sys
found = [name for name in sys.argv[1:] if util.find_spec(name.replace("-", "_"))]
installed = {name: next(iter(metadata.distributions(name=name)), None) for name in found}
print(json.dumps({name: each.version for name, each in installed.items() if each}))
"""
PACKAGES = (
    "accelerate datasets nanobind pip pyarrow pytest scikit-build-core seqpacker torch transformers trl"
)


def use_kit() -> None:
    """The kit's libraries come before the machine's, which may be too old."""
    folders = {
        "CMAKE_PREFIX_PATH": [KIT / "usr", *KIT.glob("usr/lib/*/cmake")],
        "PYTHONPATH": [KIT / "python"],
    }
    for name, paths in folders.items():
        if present := [str(path) for path in paths if path.is_dir()]:
            os.environ[name] = os.pathsep.join(filter(None, [*present, os.environ.get(name)]))
    if data := os.environ.get("SNUGBATCH_TEST_DATA") or (KIT if (KIT / "data").is_dir() else ""):
        os.environ["SNUGBATCH_TEST_DATA"] = str(Path(data).resolve(strict=True))


def ask(*command: str, env: Environment) -> str:
    """The output of a quick command, or nothing if it fails."""
    try:
        return subprocess.run(
            command, env=environment(env), capture_output=True, text=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


class Machine:
    def __init__(self) -> None:
        self.simulated = "CUDASIM" in os.environ
        self.python = os.environ.get("SNUGBATCH_PYTHON") or "python3"
        self.unsimulated: Environment = {"LD_PRELOAD": None} if self.simulated else {}
        """For compilers and other programs that need no GPU."""
        query = "--query-gpu=name,compute_cap,driver_version"
        listing = "" if self.simulated else ask("nvidia-smi", query, "--format=csv,noheader", env={})
        self._gpus = re.findall(r"^(.+), (\d+)\.(\d+), (\S+)$", listing, re.MULTILINE)
        self.real_gpu = bool(self._gpus)
        self.cuda = self.real_gpu or self.simulated

    @property
    def hardware(self) -> str:
        if not self.real_gpu:
            return "a simulator" if self.simulated else "no GPU"
        name, _, _, driver = self._gpus[0]
        return f"{name} with driver {driver}"

    @property
    def architectures(self) -> str:
        """Only this machine's, since each further one adds its share to the longest compile."""
        own = ";".join(sorted({major + minor for _, major, minor, _ in self._gpus}))
        return os.environ.get("CUDAARCHS") or own or "75-virtual"

    @property
    def without_real_gpu(self) -> str:
        return "" if self.real_gpu else f"needs a real GPU, and this machine has {self.hardware}"

    def corpus(self, name: str) -> Path | None:
        folder = os.environ.get("SNUGBATCH_TEST_DATA")
        return path if folder and (path := Path(folder, "data", name)).is_dir() else None

    @cached_property
    def _versions(self) -> dict[str, str]:
        listing = ask(self.python, "-c", LIST_PACKAGES, *PACKAGES.split(), env=self.unsimulated)
        return dict(json.loads(listing or "{}"))

    def without_packages(self, *names: str) -> str:
        """Names those that are missing, or older than building the package needs."""
        project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
        floors = dict(re.findall(r'"(nanobind|scikit-build-core)>=([\d.]+)', project))
        lacking = [
            f"{name}>={floors[name]}" if name in floors else name
            for name in names
            if name not in self._versions or numbers(self._versions[name]) < numbers(floors.get(name, ""))
        ]
        remedy = PACK if any(">=" in name for name in lacking) else "name another in SNUGBATCH_PYTHON"
        return f"{self.python} lacks {', '.join(lacking)}: {remedy}" if lacking else ""
