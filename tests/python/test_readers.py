"""The readers of text, on files as people save them."""

import csv
import gzip
import io
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snugbatch._reading import delimited, open_sources
from snugbatch._reading.delimited import TextOptions

ROWS = [["a café", "1"], ["b c", "0"], ["d", "1"]]
TSV = "text\tlabel\na café\t1\nb c\t0\nd\t1\n"
CSV = TSV.replace("\t", ",")
JSONL = '{"text": "a café", "label": "1"}\n{"label": "0", "text": "b c"}\n{"text": "d", "label": "1"}\n'


@pytest.fixture
def read(tmp_path):
    """Gives the rows, and None for each empty one."""

    def rows(name, content, columns=("text", "label"), **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (source,) = open_sources(tmp_path / name, columns, TextOptions(**{"label": "label"} | options))
        return [values and list(values) for _, values in source.rows()]

    return rows


@pytest.mark.parametrize(("name", "clean"), [("x.tsv", TSV), ("x.csv", CSV), ("x.jsonl", JSONL)])
def test_ways_of_saving_give_the_same_rows(read, name, clean):
    for content in (
        clean,
        clean.replace("\n", "\r\n"),
        clean.replace("\n", "\r"),
        clean.replace("\n", "\r\n", 2),
        clean.rstrip("\n"),
        "\ufeff" + clean,
        clean.replace("text", "Text ").replace("label", "\xa0LABEL"),
    ):
        assert read(name, content) == ROWS, content
    assert read(name.upper(), clean) == ROWS
    assert read(name + ".gz", gzip.compress(clean.encode())) == ROWS
    for encoding in ("utf-16", "cp1252"):
        assert read(name, clean.encode(encoding), encoding=encoding) == ROWS
    spaced = read(name, "\n" + clean.replace("\n", "\n  \n", 2) + "\n")
    assert ([row for row in spaced if row], spaced.count(None)) == (ROWS, 4)


@pytest.mark.parametrize("name", ["x.tsv", "x.csv", "x.txt"])
@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", ", "])
def test_the_header_shows_the_separator(read, name, separator):
    assert read(name, TSV.replace("\t", separator)) == ROWS
    assert read(name, TSV.replace("\n", "\t\n").replace("\t", separator)) == ROWS
    assert read(name, (TSV + "\t\n").replace("\t", separator)) == [*ROWS, None]


def test_columns_may_be_many_and_in_any_order(read):
    assert read("x.csv", ",label,Text,text\n0,1,no,a\n") == [["a", "1"]]
    assert read("x.csv", 'label, text\n1, "a, b"\n') == [["a, b", "1"]]
    assert read("x.csv", "text,label\na,1,\nb,0,\n") == [["a", "1"], ["b", "0"]]
    assert read("x.txt", TSV.replace("\t", "~"), separator="~") == ROWS


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    ("lines", "line"),
    [
        (["text|label|note", "a|1|", "b|c|0|", "d|1|"], 3),
        (["text|label|note", "b|c|0|", "d|1|"], 2),
        (["text|label|note", "b|c|0|"], 2),
        (["text|label|note|", "b|c|0|", "d|1|"], 2),
        (["text|label|note|", "a|1||", "b|c|0||"], 3),
        (["label|text|note", "1|a|", "0|b|c|"], 3),
        (["text|label|note|more", "a|1||", "b|c|0||"], 3),
    ],
)
def test_an_empty_last_column_hides_no_shift(read, separator, lines, line):
    with pytest.raises(ValueError, match=f"line {line}: .*may have shifted"):
        read("x.txt", "\n".join(lines).replace("|", separator))


@pytest.mark.parametrize(
    "content",
    [
        "text|label\na|1|\nb|0\n",
        "label|text\n1|a||\n0|b\n",
        "text|label|note\na|1||\nb|0|x\n",
        "text|label|note|\na|1|x|\nb|0||\n",
    ],
)
def test_spare_fields_that_hide_no_shift_pass(read, content):
    assert read("x.tsv", content.replace("|", "\t")) == [["a", "1"], ["b", "0"]]


def test_without_a_header_columns_go_by_number(read):
    assert read("x.csv", '"1","a, b"\n"0","c"\n', ["2", "1"], header=False) == [["a, b", "1"], ["c", "0"]]
    assert read("x.tsv", '"a"\t1\n"b"\t0\n', ["1"], header=False) == [["a"], ["b"]]
    assert read("x.tsv", "a, b\t1\t\nc\t0\t\n", ["1", "2"], header=False) == [["a, b", "1"], ["c", "0"]]
    with pytest.raises(ValueError, match=r"line 1: .*';'.*--separator"):
        read("x.csv", "a;1\n", ["1"], header=False)
    with pytest.raises(ValueError, match="line 1: there is no column '3', only '1', '2'"):
        read("x.csv", "a,1\n", ["3"], header=False)


def test_plain_lines_end_only_at_line_ends(read):
    content = '\ufeff "a\tb \r\n \nc\u2028d\x0c\x85e\rf'
    assert read("x.txt", content, []) == [[' "a\tb '], None, ["c\u2028d\x0c\x85e"], ["f"]]


@pytest.mark.parametrize(
    ("name", "clean", "columns"),
    [("x.txt", "a b\n", []), ("x.csv", "text\na b\n", ["text"]), ("x.jsonl", '{"text": "a b"}\n', ["text"])],
)
def test_text_holds_no_nul(read, name, clean, columns):
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"):
        with pytest.raises(ValueError, match=r"line 1: .*NUL.*--encoding"):
            read(name, clean.encode(encoding), columns)
        assert read(name, clean.encode(encoding), columns, encoding=encoding) == [["a b"]]
    with pytest.raises(ValueError, match=r"line 103: .*NUL"):
        read(name, clean.ljust(len(clean) + 102 - clean.count("\n"), "\n") + "a\0b\n", columns)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo(name), clean)
    with pytest.raises(ValueError, match=r"line 1: .*NUL.*archive"):
        read(name, archive.getvalue(), columns, encoding="latin-1")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("x.fasta", "MKV\n", "FASTA"),
        ("x.fa", ">a protein\nMKVLA\nGGT*\n\n>b\nMAAH\n", "FASTA"),
        ("x.txt", "@read 1\nACGTN\n+\nIIII#\n", "FASTQ"),
        ("x.CoNLL.gz", gzip.compress(b"a\n"), "CoNLL"),
        ("eng.train", "-DOCSTART- -X- -X- O\n\nShips NNS B-NP O\n", "CoNLL"),
        ("x.txt", "Ann\tB-PER\nsings\tO\n\nYes\tO\n", "CoNLL"),
        ("x.txt", "# text = Go\n1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n", "CoNLL"),
        ("x.txt", '[\n  {\n    "text": "a"\n  }\n]\n', "JSON"),
        ("x.txt", '{\n  "text": "a"\n}\n', "JSON"),
        ("x.txt", '[{"text": "a"},\n {"text": "b"}]\n', "JSON"),
        ("x.txt", "1\n00:00:01,000 --> 00:00:02,000\nHello\n", "subtitles"),
        ("x.txt", '<?xml version="1.0"?>\n<a/>\n', "XML"),
    ],
    ids=lambda value: value if len(value) < 11 else "",
)
def test_records_that_span_lines_are_refused(read, name, content, kind):
    for columns in ([], ["1"]):
        with pytest.raises(ValueError, match=f"{name}: this looks like .*{kind}.*--one-per-line"):
            read(name, content, columns, header=False)
    assert read(name, content, [], one_per_line=True)


@pytest.mark.parametrize(
    "content",
    [
        "سلام دنیا\n",
        "> quoted\nyes\nand more\n",
        "@ann hello\nhi\n@bob bye\n",
        "[music]\n{a}\n",
        "type O\ngroup O\n",
        "1\ta table\twith\tten\tcolumns\tand\tno\theader\t0\t1\n",
    ],
)
def test_prose_that_resembles_such_records_is_read(read, content):
    assert read("x.fa", content, []) == [[line] for line in content.splitlines()]


@pytest.mark.parametrize(("name", "columns"), [("x.txt.gz", []), ("x.csv.gz", ["a"]), ("x.jsonl.gz", ["a"])])
def test_an_endless_line_is_not_read_to_its_end(read, name, columns):
    endless = gzip.compress(b"a" * 2**20) * 70 + b"The damaged end is never reached."
    with pytest.raises(ValueError, match=r"line 2: .*limit of 67,108,864 characters"):
        read(name, gzip.compress(b"\n") + endless, columns)


def test_large_parquet_cells_are_unpacked_a_few_at_a_time(tmp_path):
    texts = [f"{number}" * 2**19 for number in range(10, 74)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "x.parquet", write_batch_size=1)
    (source,) = open_sources(tmp_path / "x.parquet", ["text"], TextOptions())
    before = pa.total_allocated_bytes()
    for (_, values), text in zip(source.rows(), texts, strict=True):
        assert values == (text,)
        assert pa.total_allocated_bytes() - before < 16 * 2**20


def test_quotes_cannot_make_an_endless_row(read, monkeypatch):
    monkeypatch.setattr(delimited, "MOST_CHARACTERS_IN_A_LINE", 100)
    limit = csv.field_size_limit()
    with pytest.raises(ValueError, match="line 2: quotes make a row of over 100 characters"):
        read("x.csv", "text,label\n" + '"a\nb",' * 100)
    csv.field_size_limit(limit)


def test_a_field_may_be_a_whole_document(read):
    assert read("x.csv", f"text,label\n{'a' * 200_000},1\n") == [["a" * 200_000, "1"]]


@pytest.mark.parametrize(
    "texts",
    [
        ['"a', "b", "c"],
        ['"a" b', '"c"'],
        ['"a', "b", 'c"', 'a 5" nail'],
        ['a "b" c', '"d"'],
        ['a"', 'b ""'],
    ],
)
def test_stray_quotes_in_tsv_are_text(read, texts):
    assert read("x.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)) == [
        [t, "1"] for t in texts
    ]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\tlabel\n"a ""b"""\t1\nc\t1\n', ['a "b"', "c"]),
        ('text\tlabel\n"a\tb"\t1\nc\t1\n', ["a\tb", "c"]),
        ('text\tlabel\n"a\r\n\r\nb"\t1\nc\t1\n', ["a\n\nb", "c"]),
        ('"text"\t"label"\n"a"\t1\nc\t1\n', ["a", "c"]),
    ],
)
def test_tsv_that_a_program_quoted_is_unquoted(read, content, texts):
    assert read("x.tsv", content) == [[text, "1"] for text in texts]


@pytest.mark.parametrize(
    ("name", "body", "as_csv", "literally"),
    [
        ("x.tsv", 'a\t1\n"b\t1\nc"\t1\n', ["a", "b\t1\nc"], ["a", '"b', 'c"']),
        ("x.csv", 'a,1\n"b,1\nc",1\n', ["a", "b,1\nc"], ["a", '"b', 'c"']),
        ("x.tsv", 'a\t1\n"b"\t1\n', ["a", "b"], ["a", '"b"']),
        ("x.tsv", '"""a"""\t1\nb"\t1\n', ['"a"', 'b"'], ['"""a"""', 'b"']),
    ],
)
def test_ambiguous_quotes_wait_for_the_flag(read, name, body, as_csv, literally):
    content = ("text,label\n" if name == "x.csv" else "text\tlabel\n") + body
    with pytest.raises(ValueError, match=r"line 3: .*--quotes csv.*--quotes literal"):
        read(name, content)
    assert [text for text, _ in read(name, content, quotes="csv")] == as_csv
    assert [text for text, _ in read(name, content, quotes="literal")] == literally


def test_random_tables_keep_every_row_or_are_refused(read):
    rng = random.Random(0)
    refused = 0
    for trial in range(450):
        separator, by_program = [("\t", False), ("\t", True), (",", True)][trial % 3]
        pieces = ["a", "b ", '"', ","] + ["\t", "\n"] * by_program
        rows = [["".join(rng.choices(pieces, k=rng.randint(1, 4))), str(n)] for n in range(rng.randint(1, 8))]
        file = io.StringIO()
        if by_program:
            csv.writer(file, delimiter=separator).writerows([["text", "label"], *rows])
        else:
            file.writelines(f"{text}\t{label}\n" for text, label in [["text", "label"], *rows])
        name, flag = "x.tsv" if separator == "\t" else "x.csv", "csv" if by_program else "literal"
        assert read(name, file.getvalue(), quotes=flag) == rows
        try:
            found = read(name, file.getvalue())
        except ValueError as error:
            assert "--quotes" in str(error)
            refused += 1
            continue
        rewritten = io.StringIO()
        csv.writer(rewritten, delimiter="\t", lineterminator="\n").writerows([["text", "label"], *found])
        # Text can be, by chance, just what a program would have written. Even then no row is lost.
        assert found == rows or rewritten.getvalue() == file.getvalue(), file.getvalue()
        assert [label for _, label in found] == [label for _, label in rows]
    assert refused < 30


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.tsv", TSV + "e\n", r"x.tsv, line 5: 'e' has 1 field .* line 1 has 2"),
        ("x.tsv", TSV + "e\tf\t1\n", "line 5: .* has 3 fields"),
        ("x.tsv", TSV + '"e\t1\nf\ng"\t1\n5"\t1\n', "line 5: .*joins the next line"),
        ("x.csv", "text,label,note\na,1,\nb, c,1,\n", "line 3: .* has 4 fields"),
        ("x.csv", 'text,label\n"a\nb",1\n"c,0\nd,1\n', "line 4: a quote opens a field.*--quotes literal"),
        ("x.csv", CSV + "\ufeff" + CSV, "line 5: the header comes again"),
        ("x.csv", "Reviews\n\n" + CSV, "line 1: this is not the header, which is on line 3"),
        ("x.csv", "a,1\nb,0\n", "line 1: there is no column 'text', only 'a', '1'.*--no-header"),
        ("x.csv", "sentence;label\n", "no column 'text', only 'sentence', 'label'"),
        ("x.csv", "Text,TEXT,label\na,b,1\n", "2 columns are named 'text'"),
        ("x.csv", " \n,,\n", "no example"),
        (
            "x.csv",
            ("text,label\r" + "a,1\r" * 5000 + "é,1").encode("cp1252"),
            "line 5002: .*utf-8.*--encoding",
        ),
        ("x.csv", CSV.encode("utf-16"), "line 1: .*--encoding"),
        ("x.csv.gz", gzip.compress(CSV.encode())[:-12], "x.csv.gz: this cannot be read as gzip"),
        ("x.jsonl", JSONL + '{"text": "e",\n', "line 4: this is not JSON"),
        ("x.jsonl", JSONL + '{"text": "e"} {"text": "f"}\n', "line 4: this is not JSON"),
        ("x.jsonl", JSONL + '{"text": "e"}\n', "line 4: there is no column 'label', only 'text'"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("x.") and len(value) < 9 else "",
)
def test_a_fault_is_named_with_its_line(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(name, content)
