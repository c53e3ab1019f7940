"""The `snugbatch` command. docs/command-line.md describes it."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import _core
from . import inspect, prepare


class _StoreOnce(argparse.Action):
    """By default, argparse would keep only the last value of a repeated flag."""

    _given = False

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: object, values: object, option_string: object = None
    ) -> None:
        if self._given and values != getattr(namespace, self.dest):
            raise argparse.ArgumentError(self, "it is given twice, but takes one value")
        self._given = True
        setattr(namespace, self.dest, values)


class _AddUp(argparse.Action):
    """Joins the values of a repeated flag. A repeat that has an earlier value replaces them all."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: object,
        values: Any,  # noqa: ANN401
        option_string: object = None,
    ) -> None:
        earlier, given = getattr(namespace, self.dest) or [], values if self.nargs else [values]
        setattr(namespace, self.dest, earlier + given if set(earlier).isdisjoint(given) else given)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:  # noqa: ANN401
        super().__init__(**options)
        self.register("action", None, _StoreOnce)
        self.register("action", "add_up", _AddUp)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def _parser() -> _Parser:
    # No abbreviations, since a later flag would make them ambiguous.
    parser = _Parser(prog="snugbatch", description="Length-aware batching on the GPU.", allow_abbrev=False)
    build = "with CUDA" if _core.WITH_CUDA else "without CUDA, for the CPU only"
    parser.add_argument("--version", action="version", version=f"snugbatch {_core.VERSION}, built {build}")
    commands = parser.add_subparsers(required=True, metavar="{prepare,inspect}")
    for name, module in (("prepare", prepare), ("inspect", inspect)):
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        module.add_flags(command)
        command.set_defaults(run=module.run)
    return parser


def _one_line(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "snugbatch: " + " ".join(text.splitlines()).removeprefix("snugbatch: ")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 for success, 1 for refused input, or 2 for refused flags."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label's name may not fit the locale.
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "snugbatch: ")  # Each trial loader would repeat what we print.
            warnings.filterwarnings("default", "snugbatch: .* has zeros")  # This one is a corpus's.
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (argparse.ArgumentError, ValueError, OSError) as error:
        print(_one_line(error), file=sys.stderr)
        return 2 if isinstance(error, argparse.ArgumentError) else 1
    except MemoryError:
        print("snugbatch: there is not enough memory for this input", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
