"""Reading what a search left: its study, its summary, and its runs in MLflow."""

import json

from mlflow import MlflowClient
from pyarrow.fs import FileSelector

from conan_ray.storage.places import Place

_KEPT = {"best", "ray.log", "report.html", "run.json", "scores", "study", "summary.json"}


def summary_of(run):
    return json.loads((Place.at(run) / "summary.json").read_bytes())


def looks_in(run):
    """How often the study has heard of a look at dev."""
    study = Place.at(run) / "study"
    return sum((study / name).read_bytes().count(b'"last look"') for name in study.names() if name[0] != ".")


def checkpoints_in(run, trial):
    return list(run.glob(f"trials/{trial}/checkpoints/[0-9]*/checkpoint.json"))


def runs_in(storage, name=None):
    """A client, a search's parent run, and its children in order. `storage` is a folder or a server's URI."""
    client = MlflowClient(storage if "://" in str(storage) else f"sqlite:///{storage}/mlflow.db")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.search = '{name}'" if name else "")
    (parent,) = (run for run in runs if "trial" not in run.data.tags)
    children = sorted((run for run in runs if run is not parent), key=lambda run: int(run.data.tags["trial"]))
    return client, parent, children


def assert_mirrored(run, store=None):
    """MLflow has one ended run per trial, with its curve once, and nothing spare is left in the run's folder."""
    place, trials = Place.at(run), summary_of(run)["trials"]
    client, parent, children = runs_in(store or place.parent, place.name)
    assert parent.info.status == "FINISHED"
    assert [(int(r.data.tags["trial"]), r.data.tags["status"]) for r in children] == [
        (t["id"], t["status"]) for t in trials
    ]
    assert "RUNNING" not in {child.info.status for child in children}
    curves = [len(client.get_metric_history(child.info.run_id, "curve/epoch")) for child in children]
    assert curves == [len(trial["curve"]) for trial in trials]
    # By its files, since an S3 server may go on listing an emptied folder.
    entries = place.filesystem.get_file_info(FileSelector(place.path, recursive=True))
    tops = {entry.path.removeprefix(f"{place.path}/").partition("/")[0] for entry in entries if entry.is_file}
    assert tops - {".gitignore", ".lock"} == _KEPT, tops
