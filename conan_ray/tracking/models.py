"""The trials' models as MLflow artifacts, and the winner's in the registry."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from conan_ray.storage.places import Place

_MODEL = "model"
_NO_REGISTRY = ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED", "PERMISSION_DENIED", "FEATURE_DISABLED")


class KeptModels:
    def __init__(self, client: MlflowClient, run_ids: Mapping[int, str]) -> None:
        self._client, self._run_ids = client, run_ids
        self._held: set[int] = set()

    def notice(self, number: int, run: Run) -> None:
        if run.data.tags.get("checkpoint") == "kept":
            self._held.add(number)

    def uri(self, number: int) -> str | None:
        return f"runs:/{self._run_ids[number]}/{_MODEL}" if number in self._held else None

    def keep(self, numbers: Sequence[int], find: Callable[[int], Place | None]) -> None:
        """Hold these trials' models, and no others but those that the registry points to."""
        for number in numbers:
            if number not in self._held and (model := find(number)):
                with model.reading() as folder:
                    self._client.log_artifacts(self._run_ids[number], str(folder), _MODEL)
                self._client.set_tag(self._run_ids[number], "checkpoint", "kept")
                self._held.add(number)
        for number in self._held - set(numbers):
            if not self._versions_of(number):
                run_id = self._run_ids[number]
                self._client.set_tag(run_id, "checkpoint", "removed")
                artifacts = self._client.get_run(run_id).info.artifact_uri
                get_artifact_repository(artifacts, self._client.tracking_uri).delete_artifacts(_MODEL)
                self._held.remove(number)

    def publish(self, number: int, card: Path, columns: Sequence[str]) -> None:
        """Make a held model one that MLflow can load and serve."""
        from conan_ray.tracking.packaging import write_mlflow_files  # MLflow's pyfunc takes a while to import

        with TemporaryDirectory() as scratch:
            write_mlflow_files(folder := Path(scratch, _MODEL), columns, self._run_ids[number])
            self._client.log_artifacts(self._run_ids[number], str(folder), _MODEL)
        self._client.log_artifact(self._run_ids[number], str(card), _MODEL)

    def register(self, number: int, name: str) -> str:
        """The model's URI in the registry. Registering it again makes no further version."""
        versions = [version.version for version in self._versions_of(number) if version.name == name]
        if not versions:
            try:
                self._client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            run_id = self._run_ids[number]
            source = f"{self._client.get_run(run_id).info.artifact_uri}/{_MODEL}"
            versions.append(self._client.create_model_version(name, source, run_id).version)
        return f"models:/{name}/{versions[0]}"

    def _versions_of(self, number: int) -> list:
        try:
            return self._client.search_model_versions(f"run_id = '{self._run_ids[number]}'")
        except MlflowException as error:
            if error.error_code in _NO_REGISTRY:
                return []
            raise
