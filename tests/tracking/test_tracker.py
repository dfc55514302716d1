import json
import shutil

import pytest
from mlflow import MlflowClient

from conan_ray.errors import UserError
from conan_ray.storage.places import Place
from conan_ray.tracking.server import latest_route
from conan_ray.tracking.store import download_model, open_experiment, tracking_uri
from conan_ray.tracking.views import NOTE_TAG, VIEW_TAG


@pytest.fixture
def client(storage):
    return MlflowClient(tracking_uri(Place.at(storage)))


def runs_of(client, experiment="pairs"):
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    runs = {run.info.run_name: run for run in found}
    assert len(runs) == len(found)
    return runs


def history(client, run, name):
    return [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)]


def view_of(client, search="first", experiment="pairs"):
    tags = client.get_experiment_by_name(experiment).tags
    view = json.loads(tags[VIEW_TAG + runs_of(client, experiment)[search].info.run_id])
    assert view["name"] == search
    return json.loads(view["state"])


def parallel_axes(view):
    charts = [chart for chart in view["compareRunCharts"] if chart["type"] == "PARALLEL"]
    return [chart["selectedParams"] + chart["selectedMetrics"] for chart in charts]


def model_folder(parent, number):
    folder = parent / f"model-{number}"
    folder.mkdir()
    (folder / "weights").write_text(str(number))
    return folder


def test_a_trial_is_a_child_with_its_best_epoch_and_its_curves(track, trial, client):
    track().log_trial(trial(0))
    runs = runs_of(client)
    child = runs["trial-0"]
    tags = {"mlflow.parentRunId": runs["first"].info.run_id, "data_digest": "d1", "model_revision": "abc"}
    assert tags.items() <= child.data.tags.items()
    assert child.data.params["pattern.n"] == "5"
    assert {"dev_auc": 0.8, "dev_f1": 0.4, "threshold": 0.25}.items() <= child.data.metrics.items()
    assert "dev_average_precision" not in child.data.metrics
    assert history(client, child, "curve/auc") == [(10, 0.6), (20, 0.8), (30, 0.7)]
    assert history(client, child, "curve/f1") == [(10, 0.3), (20, 0.4), (30, 0.35)]
    assert history(client, child, "curve/loss") == [(10, 1), (20, 1 / 2), (30, 1 / 3)]


def test_statuses_are_true(track, trial, client):
    tracker = track()
    for record in (trial(0), trial(1, "pruned"), trial(2, "failed", (), reason="oom"), trial(3, "running")):
        tracker.log_trial(record)
    assert runs_of(client)["trial-3"].info.status == "RUNNING"
    tracker.close("interrupted")
    runs = runs_of(client)
    assert {name: (run.data.tags["status"], run.info.status) for name, run in runs.items()} == {
        "first": ("interrupted", "KILLED"),
        "trial-0": ("completed", "FINISHED"),
        "trial-1": ("pruned", "KILLED"),
        "trial-2": ("failed", "FAILED"),
        "trial-3": ("interrupted", "KILLED"),
    }
    assert (runs["trial-2"].data.tags["reason"], runs["trial-2"].data.metrics) == ("oom", {})


def test_repeats_and_restarts_log_nothing_twice(track, trial, client, tmp_path):
    (summary := tmp_path / "summary.json").write_text("{}")
    tracker = track()
    tracker.log_trial(trial(0, "running", (0.6,)))
    for _ in range(2):
        tracker.log_trial(trial(0))
        tracker.log_trial(trial(0))
        tracker.log_result(trial(0), {"auc": 0.5}, [summary])
        tracker.close("completed")
        runs = runs_of(client)
        ended = runs["trial-0"].info.end_time
        tracker = track()
    tracker.log_trial(trial(0))
    runs = runs_of(client)
    assert runs.keys() == {"first", "trial-0"}
    assert (runs["first"].info.status, runs["first"].data.tags["status"]) == ("RUNNING", "running")
    assert runs["trial-0"].info.end_time == ended
    assert len(history(client, runs["trial-0"], "curve/auc")) == 3
    assert history(client, runs["trial-0"], "dev_auc") == [(0, 0.8)]
    assert history(client, runs["first"], "test_auc") == [(0, 0.5)]


def test_a_new_winner_replaces_the_result(track, trial, client, tmp_path):
    (summary := tmp_path / "summary.json").write_text("{}")
    for number, test_auc in enumerate((0.9, 0.5)):
        track().log_result(trial(number), {"auc": test_auc}, [summary])
    parent = runs_of(client)["first"]
    assert (parent.data.tags["winner"], parent.data.metrics["test_auc"]) == ("trial-1", 0.5)


def test_only_the_kept_models_stay_and_they_load_from_mlflow_alone(track, trial, client, storage, tmp_path):
    tracker = track()
    folders = {number: model_folder(tmp_path, number) for number in range(3)}
    for number in folders:
        tracker.log_trial(trial(number))
    tracker.models.keep([0, 1], lambda number: Place.at(folders[number]))
    dropped = tracker.models.uri(0)
    shutil.rmtree(folders[1])
    tracker = track()
    tracker.models.keep([1, 2], lambda number: Place.at(folders[number]))
    assert sorted(path.read_text() for path in storage.rglob("weights")) == ["1", "2"]
    runs = runs_of(client)
    assert [runs[f"trial-{n}"].data.tags["checkpoint"] for n in folders] == ["removed", "kept", "kept"]
    assert tracker.models.uri(0) is None
    assert (download_model(tracker.models.uri(1), Place.at(storage), tmp_path / "a") / "weights").read_text() == "1"
    for uri in (dropped, "runs:/unknown/model"):
        with pytest.raises(UserError, match="has no model"):
            download_model(uri, Place.at(storage), tmp_path / "b")


def test_a_registered_model_is_registered_once_and_never_removed(track, trial, storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracker = track()
    for number in range(2):
        tracker.log_trial(trial(number))
        tracker.models.keep([number], lambda number: Place.at(model_folder(tmp_path, number)))
        assert {tracker.models.register(number, "mine") for _ in range(2)} == {f"models:/mine/{number + 1}"}
    assert (download_model("models:/mine/1", Place.at(storage), tmp_path / "a") / "weights").read_text() == "0"
    assert not (tmp_path / "mlflow.db").exists()


def test_a_run_whose_creation_went_unanswered_is_found_and_completed(track, trial, client, monkeypatch):
    tracker, create_run = track(), MlflowClient.create_run

    def unanswered(*arguments, **options):
        for _ in range(2):  # the client tries again
            create_run(*arguments, **options)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "create_run", unanswered)
        with pytest.raises(ConnectionError):
            tracker.log_trial(trial(0))
    tracker.refresh()
    tracker.log_trial(trial(0))
    child = runs_of(client)["trial-0"]
    assert (child.info.status, child.data.params["pattern.n"]) == ("FINISHED", "5")


def test_reading_creates_no_store(tmp_path):
    with pytest.raises(UserError, match="holds no MLflow store"):
        download_model("runs:/1/model", Place.at(tmp_path), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["what?", "50%20"])
def test_a_folder_that_a_uri_would_misread_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="another --storage"):
        open_experiment(Place.at(tmp_path / name), "pairs")


def test_the_view_lists_one_search_best_first(track, trial, client):
    track("other").log_trial(trial(9))
    tracker = track(metric="f1")
    for record in (trial(0, "failed", ()), trial(1, aucs=(0.5,)), trial(2)):
        tracker.log_trial(record)
    view = view_of(client)
    listed = client.search_runs(["1"], view["searchFilter"], order_by=[f"{view['orderByKey']} DESC"])
    assert [run.info.run_name for run in listed] == ["trial-2", "trial-1", "trial-0"]
    assert not view["orderByAsc"]
    assert {"tags.`status`", "params.`train.lr`", "metrics.`dev_auc`"} <= set(view["selectedColumns"])
    assert parallel_axes(view) == [["pattern.type", "pattern.n", "pattern.k", "train.lr", "dev_f1"]]


def test_trials_without_a_pattern_get_a_chart_too(track, trial, client):
    tracker = track()
    tracker.log_trial(trial(0, params={"pattern.type": "none", "train.lr": 1e-5}))
    tracker.log_trial(trial(1))
    assert parallel_axes(view_of(client)) == [
        ["pattern.type", "pattern.n", "pattern.k", "train.lr", "dev_auc"],
        ["pattern.type", "train.lr", "dev_auc"],
    ]


def test_the_latest_search_is_found_across_experiments(track, trial, client, storage):
    assert latest_route(tracking_uri(Place.at(storage))) is None
    track("old", "a").log_trial(trial(0))
    track("new", "b").log_trial(trial(0, params={}))
    assert runs_of(client, "b")["new"].info.run_id in latest_route(tracking_uri(Place.at(storage)))
    assert parallel_axes(view_of(client, "new", "b")) == [["seed", "dev_auc"]]


def test_a_deleted_experiment_returns_with_the_users_description(track, trial, client):
    client.delete_experiment(client.create_experiment("pairs", tags={NOTE_TAG: "mine"}))
    track().log_trial(trial(0))
    assert client.get_experiment_by_name("pairs").tags[NOTE_TAG] == "mine"


def test_odd_names_stay_text(track, trial, client):
    odd = 'l\'été `a` "b" <i>[c](d) 100% 語'
    for _ in range(2):
        track(odd, odd).log_trial(trial(0, "failed", (), reason=odd * 1000))
    runs = runs_of(client, odd)
    assert runs.keys() == {odd, "trial-0"}
    assert runs["trial-0"].data.tags["reason"].startswith(odd)
    notes = runs[odd].data.tags[NOTE_TAG] + client.get_experiment_by_name(odd).tags[NOTE_TAG]
    assert "été" not in notes + json.dumps(view_of(client, odd, odd), ensure_ascii=False)
