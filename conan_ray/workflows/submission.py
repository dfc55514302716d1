"""Relative paths in a job that was submitted with --working-dir, and so runs in a temporary copy of that folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conan_ray.errors import UserError

_NOT_UPLOADED = (
    "This job runs in an uploaded copy of its working directory, which lacks what .gitignore and .rayignore list: "
    "give an absolute path that the head can read, or a URI."
)


def is_in_uploaded_copy() -> bool:
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return "working_dir_files" in Path.cwd().parts and bool((job.get("runtime_env") or {}).get("working_dir"))


def require_lasting(name: str, location: str | Path | None) -> None:
    """For what the job writes."""
    if _is_relative(location) and is_in_uploaded_copy():
        raise UserError(
            f"{name} is the relative path {location}, which would lie in this job's temporary copy of its working "
            "directory, and be deleted with it: give an absolute path"
        )


def require_uploaded(name: str, location: str | Path | None) -> None:
    if _is_relative(location) and is_in_uploaded_copy() and not Path(str(location)).exists():
        raise UserError(f"{name} is {location}, which is not there. {_NOT_UPLOADED}")


@contextmanager
def explaining_missing_files() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if is_in_uploaded_copy() and any(sign in str(error).lower() for sign in ("no such file", "no file", "folder")):
            raise UserError(f"{str(error).rstrip('.')}. {_NOT_UPLOADED}") from error
        raise


def _is_relative(location: str | Path | None) -> bool:
    return bool(location) and "://" not in str(location) and not Path(str(location)).expanduser().is_absolute()
