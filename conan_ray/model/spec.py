"""What a saved model holds beside its weights and tokenizer. Needs no torch, so that settings can start from it."""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from conan_ray.config.settings import OtherClasses, Pattern, Task
from conan_ray.errors import UserError
from conan_ray.storage.formats import MODEL_MANIFEST, stamped, unstamped
from conan_ray.storage.places import Place

DEV_SCORES = "dev_scores.json"


@dataclass
class ModelSpec:
    task: Task
    pattern: Pattern
    max_length: int
    first_pattern_token: int
    base_model: str
    base_revision: str
    other_classes: OtherClasses = "max"  # as in format 1, which does not state it
    threshold: float = 0.0
    trial: int | None = None  # its number in the search
    data_name: str | None = None
    data_digest: str | None = None

    @classmethod
    def read(cls, folder: Path) -> ModelSpec:
        try:
            saved = unstamped("model", json.loads((folder / MODEL_MANIFEST).read_bytes()), folder)
        except (OSError, json.JSONDecodeError, UnicodeError) as error:
            hint = f"Did you mean {folder / 'best'}?" if (folder / "best").is_dir() else str(error)
            raise UserError(f"{folder} is not a saved model, which has a {MODEL_MANIFEST}. {hint}") from None
        pattern: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.pop("pattern").items()}
        return cls(pattern=Pattern(**pattern), **saved)

    @classmethod
    def of(cls, model: str) -> ModelSpec | None:
        """None for a checkpoint that is not one of ours."""
        folder = local_folder(model)
        return cls.read(folder) if (folder / MODEL_MANIFEST).is_file() or (folder / "run.json").is_file() else None

    def write(self, folder: Path) -> None:
        (folder / MODEL_MANIFEST).write_text(json.dumps(stamped("model", asdict(self)), indent=2))


def local_folder(model: str) -> Path:
    """Where `model` is on this node, if it is a folder. A saved model at a URI is fetched once."""
    if "://" not in model:
        return Path(model).expanduser()
    import pooch

    place = Place.at(model)
    if not (place / MODEL_MANIFEST).exists():
        raise UserError(f"there is no saved model at {model}")
    key = hashlib.sha256(model.encode() + (place / MODEL_MANIFEST).read_bytes()).hexdigest()
    copy = Place.at(pooch.os_cache("conan_ray")) / "models" / key
    if not copy.exists():
        with place.reading() as folder, copy.writing(MODEL_MANIFEST) as draft:
            shutil.copytree(folder, draft, dirs_exist_ok=True)
    return Path(copy.path)
