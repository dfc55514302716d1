"""The commands that start no Ray, and the mistakes that must be caught before it starts."""

import csv
import json
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest
import ray

from conan_ray import PairClassifier, UserError
from conan_ray.cli import run_command
from conan_ray.cluster.environment import NO_TELEMETRY, SINGLE_MACHINE
from conan_ray.config.settings import Config
from conan_ray.config.space import Space
from conan_ray.data import unlabelled
from conan_ray.data.loading import load_pairs
from conan_ray.tracking.serving import ServedClassifier
from conan_ray.workflows.monitor import seconds_left
from conan_ray.workflows.plan import make_plan
from conan_ray.workflows.request import read_request
from tests.tiny import learnable_pairs, make_classifier, make_config


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONAN_STORAGE", str(tmp_path / "results"))
    monkeypatch.setattr(ray, "init", lambda *args, **kwargs: pytest.fail("Ray was started"))

    def invoke(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            run_command(list(map(str, arguments)))
        output = capsys.readouterr()
        assert stop.value.code == status, output
        return output.err if status else output.out

    return invoke


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    classifier = make_classifier(make_config(tiny_model()))
    classifier.spec.threshold = float(classifier.score(learnable_pairs(20)).mean())
    classifier.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.epoch=2"], "Did you mean train.epochs"),
        (["--set", "train.epochs"], "KEY=VALUE"),
        (["missing.yaml"], "cannot read the settings file"),
        (["--data", "missing.csv"], "missing.csv"),
        (["--data", "untold.csv"], "add --task"),
        (["--model", "nobody/nothing"], "cannot load the model 'nobody/nothing'"),
        (["--model", "TINY", "--set", "head=keep"], "head: keep needs an NLI checkpoint"),
        (["--model", "TINY", "--set", "head=new", "--set", "max_length=8", "--set", "pattern.k=9"], "no room"),
        (
            [
                "--model",
                "TINY",
                "--set",
                "head=new",
                "--set",
                "pattern.type=text",
                "--set",
                "pattern.templates=['{premise_left} {hypo}']",
            ],
            "premise_left",
        ),
        (["--set", "pattern.templates=['{premise} so {hypothesis}']"], "needs pattern.type: text"),
        (["--register", "a/b"], "--register must be"),
        (["--storage", "s3://key:secret@bucket/a"], "must not hold a password"),
        (["--set", "resources.gpus_per_worker=0.5", "--workers", "2"], "cannot share a card"),
        (["--name", "../elsewhere"], "--name must be"),
        (["--trials", "0"], "search.trials must be at least 1"),
    ],
)
def test_a_mistake_gets_one_message_before_ray_starts(run, tiny_model, tmp_path, arguments, message):
    pyarrow.csv.write_csv(learnable_pairs(200).rename_columns(["id", "s1", "s2", "label"]), "untold.csv")
    tiny = tiny_model()
    error = run("tune", *(tiny if part == "TINY" else part for part in arguments), status=1).splitlines()[-1]
    assert error.startswith("Error: ")
    assert message in error
    assert not (tmp_path / "results").exists()


def test_the_sample_runs_on_an_encoder_with_no_nli_head(tiny_model):
    for task in ("entailment", "paraphrase"):
        for searching in (True, False):
            plan = make_plan(*read_request(None, {"model": tiny_model(), "task": task}, None, searching))
            assert plan.first_config().head == "new"


@pytest.mark.parametrize(("task", "first_type"), [("entailment", "alpha"), ("paraphrase", "none")])
def test_a_users_file_gets_the_default_recipe_first_and_a_search_around_it(tmp_path, task, first_type):
    pyarrow.csv.write_csv(learnable_pairs(200), tmp_path / "pairs.csv")
    config, _ = read_request(None, {"data": str(tmp_path / "pairs.csv"), "task": task}, None, searching=True)
    space = Space(config, nli_models={config.model})
    assert space.start().keys() == space.dimensions.keys() >= {"pattern.n", "pattern.k", "pattern.type", "train.lr"}
    first = space.config_at(space.start())
    assert (first.model, first.head, first.train, first.pattern.type) == (
        Config().model,
        "keep",
        Config().train,
        first_type,
    )


def test_a_number_of_patterns_is_refused_where_there_would_be_none():
    fixed = {"task": "paraphrase", "pattern.n": 3}
    assert read_request(None, fixed, None, searching=True)[0].pattern.n == 3
    with pytest.raises(UserError, match=r"pattern\.n would have no effect"):
        read_request(None, fixed, None, searching=False)


@pytest.mark.parametrize(
    ("heads", "batch_size", "looks", "share"),
    [
        (["auto"], 1, 1, 1 / 3),
        (["auto"], 1, 9, 1 / 9),
        (["auto"], 16, 1, 0.5),
        (["auto", "new"], 2, 9, 300 / 640),
        (["new"], 16, 1, 1),
    ],
)
def test_the_first_look_waits_longer_for_a_new_head(tiny_model, tmp_path, heads, batch_size, looks, share):
    for split, rows in {"train": 640, "dev": 20, "test": 20}.items():
        pyarrow.csv.write_csv(learnable_pairs(rows, seed=rows), tmp_path / f"{split}.csv")
    fixed = {"data": str(tmp_path), "model": tiny_model(classes=("no", "entailment")), "train.batch_size": batch_size}
    plan = make_plan(
        *read_request({"search.space.head": heads, "train.evals_per_epoch": looks}, fixed, None, searching=True)
    )
    assert plan.config.search.first_look == plan.first_config().search.first_look == pytest.approx(share)


def test_a_ranked_file_gives_five_templates_unless_told_otherwise(tmp_path):
    (tmp_path / "ranked.txt").write_text("1\t{premise} so {hypothesis}\n" * 9)
    fixed = {"pattern.type": "text", "pattern.file": str(tmp_path / "ranked.txt")}
    assert [read_request(s, fixed, None, False)[0].pattern.n for s in (None, {"pattern.n": 1})] == [5, 1]


@pytest.mark.parametrize(
    ("task", "other", "columns"),
    [("paraphrase", "entailment", ["premise", "hypothesis"]), ("entailment", "paraphrase", ["question1", "question2"])],
)
def test_the_names_of_columns_never_change_a_saved_models_task(run, tiny_model, tmp_path, task, other, columns):
    make_classifier(make_config(tiny_model(), task=task)).save_pretrained(tmp_path / "model")
    pairs = learnable_pairs(200)
    pyarrow.csv.write_csv(pairs.rename_columns(["id", *columns, "label"]), "told.csv")
    pyarrow.csv.write_csv(pairs.rename_columns(["id", "s1", "s2", "label"]), "untold.csv")

    def task_for(data, **stated):
        return read_request(None, {"model": str(tmp_path / "model"), "data": data, **stated}, None, False)[0].task

    with pytest.raises(UserError, match=f"was trained for {task}.*add --task {task} or --task {other}"):
        task_for("told.csv")
    assert [task_for("untold.csv"), task_for("told.csv", task=task)] == [task, task]
    assert task_for("told.csv", task=other) == other
    told, untold = (json.loads(run("evaluate", "model", "--data", f, "--json")) for f in ("told.csv", "untold.csv"))
    assert told["controls"] == untold["controls"]


def test_train_ignores_a_files_search():
    search = read_request(None, {}, None, searching=False)[0].search
    assert (search.time_budget, search.space, search.trials) == (None, {}, 1)


def test_help_loads_no_heavy_library():
    program = "import sys, conan_ray.cli; print({'torch', 'ray', 'mlflow', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(("source", "status"), [("in.csv", 0), ("missing.csv", 1)])
def test_a_process_ends_with_its_status_its_output_and_its_exit_handlers(model, tmp_path, source, status):
    (tmp_path / "in.csv").write_text("premise,hypothesis\nAnn won,Ann played\n")
    program = """
import atexit, conan_ray.cli as cli
cli.turn_telemetry_off = lambda: atexit.register(print, "handled", end="")  # as a library would, within the command
cli.main()
"""
    command = [sys.executable, "-E", "-c", program, "predict", model, source, "-o", "out.csv"]  # -E: buffered
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status
    assert result.stdout.endswith("handled")
    assert len(result.stderr.splitlines()) == status


def test_predict_keeps_every_row_and_column(run, model, tmp_path):
    rows = [["007", "Ann won", "Ann played", "x"], ["=1+1", "", "Bo left", ""], ["N/A", "a dog", 'a, "b"', "y"]]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["key", "premise", "hypothesis", "score"], *rows])
    assert "1 row with a missing sentence" in run("predict", model, "in.csv", "-o", "out.jsonl")
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [list(row.values())[:4] for row in written] == rows
    classifier, pairs = PairClassifier.from_pretrained(model), [rows[0][1:3], rows[2][1:3]]
    assert [row["conan_score"] for row in written[::2]] == pytest.approx(classifier.score(pairs))
    assert [row["prediction"] for row in written[::2]] == classifier.predict(pairs).tolist()
    assert (written[1]["conan_score"], written[1]["prediction"]) == (None, None)
    assert [row["problem"] for row in written] == [None, "no premise", None]
    assert "overwrite the input" in run("predict", model, "in.csv", "-o", "in.csv", status=1)
    assert "no saved model" in run("predict", "nowhere", "in.csv", "-o", "out.csv", status=1)


def test_evaluate_takes_the_threshold_that_is_asked_for(run, model, tmp_path):
    def evaluate(*options):
        return json.loads(run("evaluate", model, "--json", *options))

    pyarrow.csv.write_csv(learnable_pairs(20), "pairs.csv")
    saved = evaluate("--data", "pairs.csv", "--scores", "scores.parquet")
    assert (saved["rows"], saved["threshold"]) == (20, PairClassifier.from_pretrained(model).threshold)
    scored = pyarrow.parquet.read_table("scores.parquet").to_pylist()
    assert saved["accuracy"] == sum(row["label"] == row["prediction"] for row in scored) / 20
    assert evaluate("--data", "pairs.csv", "--threshold", "-1")["recall"] == 1
    tuned = [evaluate("--data", "sample", "--threshold", "dev", "--split", split) for split in ("dev", "test")]
    assert tuned[0]["threshold"] == tuned[1]["threshold"] != saved["threshold"]
    assert "has no dev split" in run("evaluate", model, "--data", "pairs.csv", "--threshold", "dev", status=1)
    assert "between -1 and 1" in run("evaluate", model, "--data", "pairs.csv", "--threshold", "nan", status=1)


def test_a_long_file_is_predicted_piece_by_piece_or_not_at_all(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr(unlabelled, "PIECE_ROWS", 4)
    pairs = learnable_pairs(23)
    pyarrow.parquet.write_table(pairs, "in.parquet")
    run("predict", model, "in.parquet", "-o", "out.parquet")
    written = pyarrow.parquet.read_table("out.parquet")
    assert written.drop_columns(["score", "prediction"]).equals(pairs)
    assert written["score"].to_pylist() == pytest.approx(PairClassifier.from_pretrained(model).score(pairs), abs=1e-6)

    def score_until_interrupted(classifier, piece, advance):
        if len(piece) < 4:
            signal.raise_signal(signal.SIGTERM)
        return np.zeros(4)

    monkeypatch.setattr(PairClassifier, "score", score_until_interrupted)
    run("predict", model, "in.parquet", "-o", "out.parquet", status=143)
    assert pyarrow.parquet.read_table("out.parquet").equals(written)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "out.parquet"]


def test_a_model_does_not_differ_from_itself_and_a_random_one_loses_to_a_control(run, model):
    output = run("evaluate", model, "--data", "sample", "--against", model)
    assert "this model does not clearly differ from the other" in output
    assert "word overlap" in output.partition("does not clearly beat these controls on average_precision")[2]
    lead = json.loads(run("evaluate", model, "--data", "sample", "--against", model, "--json"))["against"]["lead"]
    assert lead["f1"] == {"difference": 0, "interval": [0, 0], "p": 1}


@pytest.mark.parametrize(
    ("trained_on", "options", "is_transfer"),
    [("sherliic", [], True), ("mrpc", [], False), ("sherliic", ["--threshold", "saved"], False)],
)
def test_transfer_to_another_benchmark_has_the_threshold_zero(run, model, tmp_path, trained_on, options, is_transfer):
    classifier = PairClassifier.from_pretrained(model)
    classifier.spec.data_name = trained_on
    classifier.save_pretrained(tmp_path / "model")
    (tmp_path / "mrpc").mkdir()
    header = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
    (tmp_path / "mrpc/msr_paraphrase_test.txt").write_text(
        f"{header}1\t1\t2\tAnn won\tAnn is first\n0\t3\t4\tA dog\tA car\n"
    )
    result = json.loads(run("evaluate", "model", "--data", "mrpc", "--data-dir", tmp_path, "--json", *options))
    assert result["threshold"] == (0 if is_transfer else classifier.threshold)


def test_convert_writes_what_training_would_read_and_keeps_the_task(run, tmp_path):
    pyarrow.csv.write_csv(learnable_pairs(20).rename_columns(["id", "question1", "question2", "label"]), "q.csv")
    run("convert", "q.csv", "-o", "out", "--nli")
    assert pyarrow.parquet.read_table("out/all.parquet").equals(load_pairs("q.csv", for_training=False).splits["all"])
    labels = pyarrow.parquet.read_table("out/train_nli.parquet")["label"].to_pylist()
    assert (len(labels), labels.count("entailment"), len(set(labels))) == (30, 20, 3)
    assert load_pairs("out/all.parquet", for_training=False).task == "paraphrase"


def test_ray_asks_no_cloud_and_reports_nothing():
    program = """
import os, sys
from ray._common.usage import usage_lib as usage
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
print(usage.get_cloud_from_metadata_requests(), usage.usage_stats_enabled(), repr(usage._usage_stats_report_url()))
"""
    result = subprocess.run([sys.executable, "-c", program], env=NO_TELEMETRY | SINGLE_MACHINE, capture_output=True)
    assert result.stdout == b"unknown False ''\n"


def test_the_time_left_counts_running_and_waiting_trials():
    assert seconds_left([(0.0, None)], took=[], unfinished=3, at_once=1) is None
    assert seconds_left([(0.25, 40)], took=[], unfinished=3, at_once=1) == 30 + 2 * 40
    assert seconds_left([(0.5, 20), (0.5, 20)], took=[8], unfinished=6, at_once=2) == (20 + 4 * 8) / 2
    assert seconds_left([(0.5, 200)], took=[8], unfinished=1, at_once=4) == 100
    assert seconds_left([(0.75, None)], took=[8], unfinished=1, at_once=1) == 2  # just resumed


def test_a_secret_in_the_datas_url_is_neither_shown_nor_stored(tiny_model, tmp_path):
    pyarrow.csv.write_csv(learnable_pairs(200), tmp_path / "pairs.csv")
    with (tmp_path / "pairs.csv").open("a") as file:
        file.write("200,,left out,1\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://ann:secret@127.0.0.1:{server.server_port}/pairs.csv?token=secret"
        config, data = read_request(None, {"data": url, "model": tiny_model()}, None, searching=True)
        with pytest.raises(UserError) as refusal:
            read_request(None, {"data": url.replace("pairs", "missing")}, None, searching=True)
        server.shutdown()
    assert "pairs.csv, line 202" in " ".join(data.notes)
    assert "secret" not in f"{config} {data.notes} {refusal.value}"


def test_a_served_model_may_read_only_the_sentences_parts(tiny_model):
    classifier = make_classifier(
        make_config(tiny_model(), pattern__type="text", pattern__templates=["{prem} so {hypo}"])
    )
    request = pd.DataFrame([dict.fromkeys(classifier.columns, "won")])
    assert ServedClassifier(classifier).predict(request)["score"].tolist() == classifier.score(request).tolist()
