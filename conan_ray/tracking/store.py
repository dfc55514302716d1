"""Where MLflow's records live."""

import logging
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from conan_ray.errors import UserError
from conan_ray.storage.places import Place
from conan_ray.storage.runs import keep_out_of_uploads


def tracking_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(storage: Place) -> str:
    if server := tracking_server():
        if server.startswith("http") and urlsplit(server).password:  # MLflow's errors quote the address
            raise UserError("MLFLOW_TRACKING_URI must not hold a password: use MLFLOW_TRACKING_USERNAME and _PASSWORD")
        return server
    if storage.local is None:
        raise UserError(
            f"with storage at {storage}, set MLFLOW_TRACKING_URI to an MLflow server: its own store needs a disk"
        )
    # In the URI these would name another file, and MLflow and SQLAlchemy disagree on escaping them.
    if special := re.search(r"\?|%[0-9a-fA-F]{2}", str(storage)):
        raise UserError(f"MLflow cannot keep its store in a path with {special[0]}: choose another --storage")
    return f"sqlite:///{storage / 'mlflow.db'}"


def existing_uri(storage: Place) -> str:
    """For readers: opening a SQLite store would create it."""
    if not tracking_server() and storage.local and not (storage / "mlflow.db").exists():
        raise UserError(f"{storage} holds no MLflow store: name it with --storage or MLFLOW_TRACKING_URI")
    return tracking_uri(storage)


def open_experiment(storage: Place, name: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment `name`, which is created if need be."""
    _quieten()
    uri = tracking_uri(storage)
    try:
        if uri.startswith(("http", "databricks")):
            return _client_and_experiment(uri, name, artifacts=None)
        # Behind a database URI, artifacts would otherwise go to ./mlruns.
        artifacts = storage / "mlflow-artifacts"
        keep_out_of_uploads(artifacts)
        if artifacts.local is None:
            return _client_and_experiment(uri, name, str(artifacts).partition("?")[0])
        with FileLock(artifacts.local.with_name(".mlflow.lock")):  # two jobs would both create the tables
            return _client_and_experiment(uri, name, artifacts.local.as_uri())
    except (MlflowException, SQLAlchemyError) as error:
        place = "the server in MLFLOW_TRACKING_URI" if tracking_server() else uri
        raise UserError(f"cannot open MLflow at {place}: {str(error).splitlines()[0]}") from error


def _client_and_experiment(uri: str, name: str, artifacts: str | None) -> tuple[MlflowClient, str]:
    client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    if client.get_experiment_by_name(name) is None:
        try:
            # The tag tells the UI that it holds training runs, and not language-model traces.
            client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job's, just now
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def download_model(uri: str, storage: Place, folder: Path) -> Path:
    """A model that MLflow holds, such as runs:/ID/model or models:/NAME/1, as a local folder."""
    store = existing_uri(storage)
    _quieten()
    # Given as an argument, the store would not reach the registry, and MLflow would create one in the current folder.
    is_ours = not tracking_server()
    if is_ours:
        mlflow.set_tracking_uri(store)
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except MlflowException as error:
        raise UserError(f"MLflow has no model at {uri}: {error.message}") from error
    finally:
        if is_ours:
            mlflow.set_tracking_uri("")
            os.environ.pop("MLFLOW_TRACKING_URI", None)  # which that call sets too


def _quieten() -> None:
    for logger in ("mlflow", "alembic"):
        logging.getLogger(logger).setLevel(logging.WARNING)
    # MLflow's default is four minutes of silent retries.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
