"""Finding the saved model that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from conan_ray.errors import UserError
from conan_ray.model.spec import ModelSpec
from conan_ray.storage.places import Place
from conan_ray.storage.runs import storage_place


@contextmanager
def model_folder(model: str, storage: str | None) -> Iterator[Path]:
    """`model` is a folder, a URI of one, or an MLflow URI."""
    if model.startswith(("runs:/", "models:/")):
        from conan_ray.tracking.store import download_model

        with TemporaryDirectory(prefix="conan-") as scratch:
            yield download_model(model, storage_place(storage), Path(scratch))
        return
    if not (place := Place.at(model)).exists():
        raise UserError(f"there is no saved model at {model}: name a folder such as ~/conan_results/NAME/best")
    with place.reading() as folder:
        ModelSpec.read(folder)  # a mistake shows before torch is loaded
        yield folder
