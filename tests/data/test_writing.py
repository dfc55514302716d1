import csv
import datetime
import json

import pyarrow as pa
import pytest

from conan_ray.data.writing import check_output_path, write_table
from conan_ray.errors import UserError


def cells(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".PARQUET"])
def test_what_is_written_reads_back(load_unlabelled, suffix, tmp_path):
    table = pa.table({"premise": ['"Zoë",\nshe said', "007"], "hypothesis": ["a\tb", "N/A"]})
    path = tmp_path / f"out{suffix}"
    write_table(table, path)
    assert load_unlabelled(str(path))[0].equals(table)
    assert list(tmp_path.iterdir()) == [path]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =A1", "\tx"]
    harmless = ["-0.5", "+3", "-1e-5", "-0,5", "a=b"]
    table = pa.table({"=name": formulas + harmless, "score": pa.array([-0.1] * 11, pa.float32())})
    write_table(table, tmp_path / "out.csv")
    expected = [f"'{text}" for text in formulas] + harmless
    assert cells(tmp_path / "out.csv") == [["'=name", "score"], *([text, "-0.1"] for text in expected)]


def test_other_types(tmp_path):
    table = pa.table({"day": [datetime.date(2020, 5, 1)], "tags": [["a"]], "none": [None], "x": [float("nan")]})
    write_table(table, tmp_path / "out.csv")
    write_table(table, tmp_path / "out.jsonl")
    assert cells(tmp_path / "out.csv")[1] == ["2020-05-01", '["a"]', "", "nan"]
    assert list(json.loads((tmp_path / "out.jsonl").read_text()).values()) == [
        "2020-05-01",
        ["a"],
        None,
        None,
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(UserError, match="cannot be written"):
        write_table(pa.table({"bytes": [b"\xff"]}), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", "suffix must be"), ("no/out.csv", "no folder"), ("in.csv", "is a folder")],
)
def test_a_bad_output_path_is_refused(name, message, tmp_path):
    (tmp_path / "in.csv").mkdir()
    with pytest.raises(UserError, match=message):
        check_output_path(tmp_path / name)
