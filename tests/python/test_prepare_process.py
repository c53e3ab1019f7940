"""`snugbatch prepare` as a process: signals, temporary files and progress."""

import io
import os
import random
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import (
    CLS,
    SEP,
    TEXT,
    folder_with_tokenizers,
    ids,
    preparer,
    stored,
)

import snugbatch
from snugbatch._cli import from_text, main
from snugbatch._reading import arrow_files, progress

folder = pytest.fixture(folder_with_tokenizers, autouse=True)
prepare = pytest.fixture(preparer)


def test_an_interruption_keeps_the_earlier_corpus(prepare, folder, monkeypatch):
    prepare("text\nb\n", *TEXT)
    tokenize = from_text.tokenize

    def interrupted(*arguments):
        tokenize(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(from_text, "tokenize", interrupted)
    Path("x.tsv").write_text("text\na\n")
    assert main(["prepare", "x.tsv", "-o", "out", *TEXT]) == 130
    assert stored("out") == [[CLS, *ids("b"), SEP]]
    assert {path.name for path in folder.iterdir()} == {"bert.json", "gpt.json", "x.tsv", "out"}


def hidden(folder):
    return list(folder.glob(".snugbatch-*"))


PAUSING = """
import sys
from snugbatch._cli import from_text, main

def pause(*arguments, tokenize=from_text.tokenize):
    tokenize(*arguments)
    print("paused", flush=True)
    sys.stdin.read()

from_text.tokenize = pause
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_nothing_after_the_next(prepare, folder, number):
    Path("slow.tsv").write_text("text\na\n")
    command = [sys.executable, "-c", PAUSING, "prepare", "slow.tsv", "-o", "slow", *TEXT]
    environment = os.environ | {"PYTHONPATH": str(Path(snugbatch.__file__).parents[1])}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdout.readline() == b"paused\n"
        prepare("text\nb\n", *TEXT)
        (in_use,) = hidden(folder)
        assert list(in_use.rglob("input_ids.npy"))
        child.send_signal(number)
        status = child.wait()
    assert (status, hidden(folder)) == ((143, []) if number == signal.SIGTERM else (-9, [in_use]))

    Path(".snugbatch-notes").mkdir()
    prepare('{"input_ids": [5]}', name="x.jsonl")
    assert hidden(folder) == [folder / ".snugbatch-notes"]
    assert not Path("slow").exists()


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_the_callers_signal_handler_survives(prepare, handler):
    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        prepare("text\nb\n", *TEXT)
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, earlier)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("x.tsv", TEXT),
        ("x.tsv.gz", TEXT),
        ("x.parquet", TEXT),
        ("x.jsonl", []),
        ("x.parquet", []),
        ("saved", []),
    ],
)
def test_a_terminal_shows_how_much_has_been_read(monkeypatch, name, flags):
    rng = random.Random(0)
    table = pa.table({"text": [rng.randbytes(200).hex() for _ in range(1000)], "input_ids": [[5]] * 1000})
    {
        ".jsonl": lambda: table.to_pandas().to_json(name, orient="records", lines=True),
        ".parquet": lambda: pq.write_table(table, name),
        "": lambda: datasets.Dataset(pa.concat_tables([table] * 3)).save_to_disk(name),
    }.get(Path(name).suffix, lambda: table.to_pandas().to_csv(name, sep="\t"))()
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, mininterval=0))
    monkeypatch.setattr(arrow_files, "_TABLE_BATCH_ROWS", 100)
    if not flags:
        snugbatch.load(name)
        assert terminal.getvalue() == ""
    assert main(["prepare", name, "-o", "out", *flags]) == 0
    assert re.search(r"Reading \S+: +[1-9]\d%", terminal.getvalue())
    assert ("Tokenizing: 100%" if flags else "Writing out") in terminal.getvalue()
