"""Where MLflow's records live."""

import logging
import os
import re
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from conan_ray.errors import UserError


def tracking_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(storage: Path) -> str:
    if server := tracking_server():
        return server
    # In the URI these would name another file, and MLflow and SQLAlchemy disagree on escaping them.
    if special := re.search(r"\?|%[0-9a-fA-F]{2}", str(storage)):
        raise UserError(f"MLflow cannot keep its store in a path with {special[0]}: choose another --storage")
    return f"sqlite:///{storage / 'mlflow.db'}"


def existing_uri(storage: Path) -> str:
    """For readers: opening a SQLite store would create it."""
    if not tracking_server() and not (storage / "mlflow.db").is_file():
        raise UserError(f"{storage} holds no MLflow store: name it with --storage or MLFLOW_TRACKING_URI")
    return tracking_uri(storage)


def open_experiment(storage: Path, name: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment `name`, which is created if need be."""
    for logger in ("mlflow", "alembic"):
        logging.getLogger(logger).setLevel(logging.WARNING)
    # MLflow's default is four minutes of silent retries.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    uri = tracking_uri(storage)
    # Behind a database URI, artifacts would otherwise go to ./mlruns.
    artifacts = None if uri.startswith(("http", "databricks")) else (storage / "mlflow-artifacts").as_uri()
    try:
        with FileLock(storage / ".mlflow.lock"):
            client = MlflowClient(uri)
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                # Tells the UI that it holds training runs, and not language-model traces.
                kind = {"mlflow.experimentKind": "custom_model_development"}
                return client, client.create_experiment(name, artifacts, kind)
            if experiment.lifecycle_stage == "deleted":  # its name stays taken
                client.restore_experiment(experiment.experiment_id)
            return client, experiment.experiment_id
    except MlflowException as error:
        place = "the server in MLFLOW_TRACKING_URI" if tracking_server() else uri
        raise UserError(f"cannot open MLflow at {place}: {error.message.splitlines()[0]}") from error


def download_model(uri: str, storage: Path, folder: Path) -> Path:
    """A model that MLflow holds, such as runs:/ID/model, as a local folder."""
    store = existing_uri(storage)
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder), tracking_uri=store))
    except MlflowException as error:
        raise UserError(f"MLflow has no model at {uri}: {error.message}") from error
