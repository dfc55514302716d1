"""`reproduce`, on made-up rows in the benchmarks' formats."""

import csv
import sys

import pytest

from conan_ray import PairClassifier
from conan_ray.config.loading import build_config, read_settings
from conan_ray.data.loading import load_pairs
from conan_ray.errors import UserError
from conan_ray.evaluation.metrics import compute_metrics
from conan_ray.report.papers import ROWS, TITLES
from conan_ray.report.tables import write_paper_tables
from conan_ray.storage.places import Place
from conan_ray.storage.runs import RunFolder
from conan_ray.workflows.reproduction import _Reproduction, chosen_rows, reproduce
from tests.processes import ROOT, Command, settings
from tests.runs import summary_of
from tests.tiny import learnable_pairs

PAPERS = ROOT / "tune_spaces/papers"
LINES = {
    "levy_holt/{}.txt": "Ann,{hypothesis},Bo\tAnn,{premise},Bo\t{entails}\n",
    "sherliic/{}.txt": "{hypothesis},,\t{premise},,\t{entails}\tEN\n",
    "paws_wiki/{}.tsv": "{id}\t{premise}\t{hypothesis}\t{label}\n",
}


def write_benchmarks(folder):
    for number, (file, line) in enumerate(LINES.items()):
        for seed, split in enumerate(("train", "dev", "test"), 3 * number):
            rows = [line.format(**row, entails=bool(row["label"])) for row in learnable_pairs(40, seed).to_pylist()]
            (path := folder / file.format(split)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("id\tsentence1\tsentence2\tlabel\n" * ("paws" in file) + "".join(rows))


def table(folder, name):
    with (folder / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def test_each_kind_of_row_ends_beside_its_published_figures(ray_home, tiny_model, tmp_path):
    write_benchmarks(tmp_path / "data")
    model = tiny_model(classes=("neutral", "Entailment", "contradiction"))
    rows = ["transfer-levy_holt-base", "grid-sherliic", "pi2nli-paws_*-roberta_nli"]  # PAWS-QQP has no download
    changes = settings(train__epochs=2, train__lr=3e-3, seeds=[0, 1], search__finalists=1, pattern__layout="shared")
    changes += settings(search__space__pattern__n=[1, 2], search__space__pattern__k=[2, 3])
    arguments = [*rows, "--model", model, "--data-dir", tmp_path / "data", "--storage", tmp_path, *changes]
    command = Command(sys.executable, "jobs/reproduce_papers.py", *arguments).finish(expected_status=1)
    assert command.stderr.endswith("1 of 5 rows did not run: pi2nli-paws_qqp-roberta_nli\n")
    assert "did not run: Files of paws_qqp are missing" in command.stdout
    assert command.survivors() == []

    tables, run = tmp_path / "papers", tmp_path / "papers-conan-levy_holt-base-n5k2"
    (conan,) = (row for row in table(tables, "conan-levy_holt") if row["AUC"])
    assert (conan["Model"], conan["System"], conan["AUC (paper)"]) == ("roberta-base", "CONAN n=5, k=2", "77.6")
    assert float(conan["AUC"]) == round(100 * summary_of(run)["best"]["over_seeds"]["test"]["auc"]["mean"], 1)
    assert f'model="{model}"' in conan["Notes"]

    (transfer,) = (row for row in table(tables, "conan-transfer") if row["F1"])
    test = load_pairs("sherliic", data_dir=tmp_path / "data").splits["test"]
    metrics = compute_metrics(test["label"].to_numpy(), PairClassifier.from_pretrained(run / "best").score(test), 0)
    assert [float(transfer[name]) for name in ("AUC", "F1")] == [round(100 * metrics[m], 1) for m in ("auc", "f1")]
    assert transfer["F1 (paper)"] == "66.1"
    assert "lossy conversion" in transfer["Notes"]

    grid = table(tables, "grid-sherliic")
    assert [(row["Type"], row["n"]) for row in grid] == [("alpha", "1"), ("alpha", "2"), ("beta", "1"), ("beta", "2")]
    assert grid[0]["k=2"] == grid[2]["k=2"] != ""

    (pi2nli,) = (row for row in table(tables, "pi2nli") if row["F1"])
    assert (pi2nli["Data"], pi2nli["F1 (paper)"], pi2nli["F1 deviation (paper)"]) == ("paws_wiki", "93.87", "0.18")
    assert "layout" not in pi2nli["Notes"]
    assert "cut them short" not in conan["Notes"] + pi2nli["Notes"] + grid[0]["Notes"]
    assert "| 93.87 |" in (tables / "pi2nli.md").read_text()
    assert pi2nli["F1 deviation"]
    assert pi2nli["Accuracy on negatives"]
    assert f"| 77.6 | {float(conan['AUC']):.1f} |" in (tables / "conan-levy_holt.md").read_text()
    assert f"& 77.6 & {float(conan['AUC']):.1f} &" in (tables / "conan-levy_holt.tex").read_text()


def test_every_row_has_valid_settings_of_its_own():
    rows = [row for row in chosen_rows([]) if row.file]
    configs = [
        build_config(read_settings(PAPERS / r.file), {"data": r.data, "model": r.model} | r.changes) for r in rows
    ]
    assert len(set(map(repr, configs))) == len(rows) == 23 + 48 + 2
    assert all(ROWS[row.trained_as].data != row.data for row in ROWS.values() if row.trained_as)


@pytest.mark.parametrize(
    ("rows", "fixed", "message"),
    [
        (["conan-*", "conna"], {}, "no row is called conna"),
        ([], {"train.rate": 1}, "unknown setting train.rate"),
        ([], {"data": "mrpc"}, "each row has its own data"),
        ([], {"pattern.n": 3}, "each row has its own pattern.n"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_stored(tmp_path, rows, fixed, message):
    with pytest.raises(UserError, match=message):
        reproduce(rows, fixed, PAPERS, None, "papers", str(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_transfer_goes_when_its_model_changes(tmp_path):
    reproduction, transfer = _Reproduction(RunFolder(Place.at(tmp_path)), {}, None), ROWS["transfer-sherliic-base"]
    shown = []
    for row, f1 in (
        (ROWS[transfer.trained_as], 1.0),
        (transfer, 2.0),
        *((ROWS[transfer.trained_as], f) for f in (1.0, 3.0)),
    ):
        reproduction.store(row, {"notes": [], "figures": {"f1": f1}})
        shown.append(table(tmp_path, "conan-transfer")[0]["F1"])
    assert shown == ["", "2", "2", ""]


def test_a_users_text_stays_text_in_each_format(tmp_path):
    write_paper_tables({"grid-sherliic": {"notes": ["a|b\n<i>_50% \\input{x}"]}}, tmp_path)
    assert len(list(tmp_path.iterdir())) == 3 * len(TITLES)
    assert table(tmp_path, "grid-sherliic")[0]["Notes"].endswith("a|b <i>_50% \\input{x}")
    assert r"2. a\|b \<i\>\_50% \\input{x}" in (tmp_path / "grid-sherliic.md").read_text()
    escaped = r"a\textbar{}b \textless{}i\textgreater{}\_50\% \textbackslash{}input\{x\}"
    assert escaped in (tmp_path / "grid-sherliic.tex").read_text()
