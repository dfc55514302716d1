"""A file as people really save it gives the clean file's rows, or a message with the place and the cause."""

import bz2
import csv
import gzip
import io
import itertools
import json
import lzma
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conan_ray.data.formats import sheets, text
from conan_ray.data.formats.rows import CHUNK_ROWS, MAX_FIELD_LENGTH
from conan_ray.data.loading import load_pairs
from conan_ray.errors import UserError

HEADER = ("premise", "hypothesis", "label")
ROWS = [
    ("Ann runs the firm, they say", "Ann leads the firm", 1),
    ("Zoë\u2019s café opens early", "The café is closed; sorry", 0),
    ('Cy said "no" to Di', "Cy refused Di", 1),
    ("N/A", "007", 0),
    ("[masked]", "null", 1),
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows=ROWS, header=HEADER, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return stream.getvalue()


def parquet(table):
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


def workbook(**rows_by_sheet):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in rows_by_sheet.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def load(source):
    return load_pairs(source, for_training=False)


def rows_of(source):
    return [tuple(row.values()) for row in load(source).splits["all"].select(HEADER).to_pylist()]


CLEAN = delimited()
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAME_ROWS = {
    "clean.csv": CLEAN,
    "capitals.CSV": delimited(header=(" Premise", "HYPOTHESIS ", "Label")),
    "tabs.tsv": delimited(delimiter="\t"),
    "tabs.csv": delimited(delimiter="\t"),
    "semicolons.csv": delimited(delimiter=";"),
    "bars.txt": delimited(delimiter="|"),
    "quote_all.csv": delimited(quoting=csv.QUOTE_ALL),
    "bare.tsv": delimited(delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None),
    "crlf.csv": delimited(lineterminator="\r\n"),
    "cr.csv": delimited(lineterminator="\r"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.tsv": delimited(delimiter="\t").encode("utf-16"),
    "windows.csv": CLEAN.encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "no_break_spaces.csv": CLEAN.replace("Cy refused", "Cy\u00a0refused"),
    "empty_rows.csv": CLEAN.replace(",1\n", ",1\n\n,,\n  \n"),
    "title.csv": "sep=,\nOur premise and hypothesis pairs, by week\n\n" + CLEAN,
    "trailing_separator.csv": CLEAN.replace("\n", ",\n"),
    "trailing_in_header.csv": CLEAN.replace("\n", ",\n", 1),
    "joined.csv": delimited(ROWS[:2]) + delimited(ROWS[2:]),
    "pandas_index.csv": delimited([(n, *row) for n, row in enumerate(ROWS)], ("", *HEADER)),
    "break_in_last_name.csv": delimited([(*row, "x") for row in ROWS], (*HEADER, "notes\n(optional)")),
    "break_in_first_name.csv": delimited([("x", *row) for row in ROWS], ("a\nb, c\nd", *HEADER), delimiter=";"),
    "quote_in_title.csv": 'The 5" pairs\n' + CLEAN,
    "pairs.csv.gz": gzip.compress(CLEAN.encode()),
    "pairs.csv.bz2": bz2.compress(CLEAN.encode()),
    "pairs.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "pairs.jsonl.zst": pa.compress(JSON_LINES.encode(), "zstd", asbytes=True),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": "1", "data": RECORDS}),
    "pandas.json": json.dumps({name: dict(enumerate(r[name] for r in RECORDS)) for name in HEADER}),
    "pairs.parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "pairs.xlsx": workbook(About=[["Made in May"]], Pairs=[["Title"], [], HEADER, *ROWS[:2], [], *ROWS[2:]]),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_way_of_saving_gives_the_same_rows_and_digest(name, write):
    source = write(name, SAME_ROWS[name])
    assert rows_of(source) == ROWS
    assert load(source).digest == load(write("reference.csv", CLEAN)).digest


REFUSED = {
    "unquoted_comma.csv": (CLEAN + "Yes, he left,He left,1\n", "line 7: expected 3 fields, found 4"),
    "short_row.csv": (CLEAN + "He left,1\n", "line 7: expected 3 fields, found 2"),
    "open_quote.csv": (CLEAN + '"He left,He is gone,1\n', "line 7: a quote opens"),
    "two_quotes.csv": (CLEAN + '"Go,b,\nhe said",d,0\n', "line 7: this is either one row"),
    "spaced_quotes.csv": ('text1, text2, y\n"Go, b, 1\nhe said", d, 0\n', "line 2: this is either one row"),
    "spaced_rows.csv": (delimited([]) + '"He left, she came, x\nAnn ran", b, 0\n', "line 2: this is either one row"),
    "labelled_lines.csv": (CLEAN + '"He left, she came, 1\nAnn ran",b,0\n', "line 7: this is either one row"),
    "half_emoji.jsonl": (JSON_LINES + '{"premise": "a \\ud83d"}\n', "line 6: .*ud83d.* is half of a character"),
    "after_a_break.csv": ('premise,hypothesis,label\n"a\nb",c,1\nd,e,f,0\n', "line 4: expected 3 fields"),
    "no_header.csv": ("He left,He is gone,1\n", "line 1: the two sentence columns are not among 'He left'"),
    "twins.csv": ("premise,hypothesis,label,label\na,b,1,0\n", "have the same name"),
    "empty.csv": ("", "the file is empty"),
    "header_only.csv": (delimited([]), "has no labelled pairs"),
    "broken.jsonl": (JSON_LINES + '\n{"premise": \n', "line 7: not JSON"),
    "lists.json": ('[["a", "b", 1]]', "record 1: expected an object"),
    "splits.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "each split a file of its own"),
    "tokens.jsonl": ('{"premise": ["a"], "hypothesis": "b", "label": 1}\n' * 2, "'premise' holds list"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-20], "cannot be read"),
    "text.parquet": (CLEAN, "cannot be read"),
    "text.xlsx": (CLEAN, "cannot be read"),
    "two.xlsx": (workbook(A=[HEADER, *ROWS], B=[HEADER, *ROWS]), "'A', 'B' all hold pairs"),
    "label.xlsx": (workbook(A=[HEADER, [], ("a", "b", 7)]), "sheet 'A', row 3: the label '7'"),
    "pairs.pdf": (CLEAN, "unknown kind of file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(name, write):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=message) as refusal:
        load(write(name, content))
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("premises", "separator"),
    [
        (('"Go home', "Stay", 'he said"'), "\t"),
        *itertools.product([('"Go" he said', "Stay"), ('"Go home', "Stay")], "\t,"),
    ],
)
def test_bare_quotes_swallow_no_rows(premises, separator, write):
    rows = [(premise, "He spoke", 1) for premise in premises]
    source = write("bare.txt", delimited(rows, delimiter=separator, quoting=csv.QUOTE_NONE, quotechar=None))
    assert rows_of(source) == rows
    assert "quotes are read as part of the text, as line 2" in load(source).notes[0]


def test_a_quoted_line_break_among_commas_is_one_field(write):
    rows = [("Red, green, and\nblue", "Colours", 1)]
    assert rows_of(write("pairs.csv", delimited(rows, lineterminator="\r\n").replace("d\n", "d\r\n"))) == rows


def test_rows_that_span_lines_are_counted(write):
    source = write("pairs.csv", delimited([ROWS[0], ("a\nb", "c", 1), ("d", "e\nf\ng", 0)]))
    assert load(source).notes == ("pairs.csv: 2 rows span several lines, within quotes (first: line 3).",)


def test_a_quoted_header_settles_what_quotes_mean(write):
    rows = [("a,b,1\nc", "d", 0)]
    assert rows_of(write("pairs.csv", delimited(rows, quoting=csv.QUOTE_ALL))) == rows


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.text("ab \"',;\n", max_size=6).map("x{}y".format)] * 2, st.integers(0, 1)), min_size=1),
    st.sampled_from(["\t", ",", ";"]),
)
def test_properly_quoted_text_comes_back_or_is_refused_but_never_misread(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_text(delimited(rows, delimiter=separator))
    try:
        read = rows_of(str(path))
    except UserError:  # only a field whose lines each look like a row is ambiguous
        assert any("\n" in sentence and separator in sentence for row in rows for sentence in row[:2])
    else:
        assert read == rows


def test_a_code_page_is_read_and_reported_as_a_guess(write):
    rows = [("Анна руководит этой фирмой уже много лет", "Анна возглавляет фирму", 1)] * 3
    source = write("russian.csv", delimited(rows).encode("cp1251"))
    assert rows_of(source) == rows
    assert "read as Windows-1251, which is a guess" in load(source).notes[0]


def test_a_bad_byte_past_the_sample_is_placed(write, monkeypatch):
    monkeypatch.setattr(text, "ENCODING_SAMPLE_BYTES", 1000)
    with pytest.raises(UserError, match="line 3002: this is not utf-8"):
        load(write("late.csv", delimited([("a", "b", 1)] * 3000).encode() + b"caf\xe9,b,1\n"))


def test_lines_are_counted_across_chunks(write):
    with pytest.raises(UserError, match=f"line {CHUNK_ROWS + 3}: the label 'maybe'"):
        load(write("long.csv", delimited([("a", "b", 1)] * (CHUNK_ROWS + 1) + [("a", "b", "maybe")])))


def test_nan_in_json_is_an_empty_sentence(write):
    data = load(write("nan.jsonl", JSON_LINES + '{"premise": NaN, "hypothesis": "b", "label": 1}\n'))
    assert len(data.splits["all"]) == len(ROWS)
    assert "1 row with an empty sentence" in data.notes[0]


@pytest.mark.parametrize("name", ["long.csv", "long.jsonl"])
def test_both_sides_of_the_field_limit(name, write):
    def with_length(length):
        row = ("a" * length, "b", 1)
        record = json.dumps(dict(zip(HEADER, row, strict=True)))
        return write(name, delimited([row]) if name.endswith("csv") else record)

    assert len(rows_of(with_length(MAX_FIELD_LENGTH))[0][0]) == MAX_FIELD_LENGTH
    with pytest.raises(UserError, match=r"line \d: .* more than the limit of 1,000,000"):
        load(with_length(MAX_FIELD_LENGTH + 1))


def test_a_workbook_over_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit of 1,000"):
        load(write("pairs.xlsx", SAME_ROWS["pairs.xlsx"]))


def test_a_stray_cell_far_out_costs_nothing(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(A=[HEADER, *ROWS])))
    book.active["XFD100000"] = "stray"
    book.save(tmp_path / "stray.xlsx")
    assert rows_of(str(tmp_path / "stray.xlsx")) == ROWS
