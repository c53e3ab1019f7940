"""Recognises formats whose records span several lines, so that they are not cut into an example a line."""

import re
from itertools import islice
from pathlib import Path

from .common import refuse, suffix_of
from .lines import read_lines

# Not `.fa` or `.fas`, which also stand for Persian. A FASTA file of that name is known by its start.
_SUFFIXES = {
    "FASTA": ".fasta .fna .faa .ffn .a3m",
    "FASTQ": ".fastq .fq",
    "GenBank": ".gb .gbk .gbff",
    "molecules": ".sdf .mol .mol2 .pdb .cif",
    "words with tags, as in CoNLL": ".conll .conllu .conllx .iob .iob2",
    "subtitles": ".srt .vtt",
    "XML or HTML": ".xml .html .htm .sgm .tmx .xlf .xliff",
    "YAML": ".yaml .yml",
}

_TAGGED_WORD = r"(\S+[ \t]){1,3}(O|[BIES]-\S+)\n"
_FIELD = r"\t[^\t\n]+"
_CONLLU_WORD = rf"1(-\d+)?({_FIELD}){{2}}\t([A-Z]+|_)({_FIELD}){{2}}\t(\d+|_)({_FIELD}){{3}}\n"
_STARTS = {
    "FASTA": r"(;.*\n)*>.*\n[A-Za-z*-]+\n([A-Za-z*-]+\n|>.*\n)*\Z",
    "FASTQ": r"@.*\n[A-Za-z.]+\n\+.*\n",
    "GenBank": r"LOCUS {2,}\S",
    "words with tags, as in CoNLL": (
        rf"-DOCSTART-|(#.*\n)*{_CONLLU_WORD}|(?=(.*\n)*.*[ \t][BI]-)({_TAGGED_WORD}){{2,}}\Z"
    ),
    "subtitles": r"WEBVTT\b|\d+\n[\d:,]+ --> [\d:,]+\n",
    "XML or HTML": r"<\?xml |(?i:<!doctype html)",
    "JSON": r'[\[{\s]*\{\n"[^"\n]*" ?:|\[\n[\[{"\d]|\[ ?\{ ?"[^"\n]*" ?:',
}
_REMEDIES = {
    "words with tags, as in CoNLL": "give the numbers of their columns, such as --words 1 --tags 2",
    "JSON": "name the file .json, and give its keys to --text, --messages or --words",
}

_LINES_SEEN = 50
_CHARACTERS_SEEN = 500  # Of each line.


def _format_of(path: Path, encoding: str) -> str | None:
    for name, suffixes in _SUFFIXES.items():
        if suffix_of(path) in suffixes.split():
            return name
    filled = filter(None, (line.strip()[:_CHARACTERS_SEEN] for line in read_lines(path, encoding)))
    start = "".join(line + "\n" for line in islice(filled, _LINES_SEEN))
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), None)


def refuse_multiline_records(path: Path, encoding: str) -> None:
    if name := _format_of(path, encoding):
        remedy = _REMEDIES.get(name, "convert it to JSON Lines with one record on each line")
        refuse(
            path,
            f"this looks like {name}, where a line is no record; {remedy}, "
            "or give --one-per-line if each line is an example",
        )
