"""The files that make a saved model's folder an MLflow model too."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

_NEEDED = ("mlflow", "numpy", "pandas", "pyarrow", "safetensors", "tokenizers", "torch", "transformers")
_EXAMPLE = {
    "premise": "Ann runs the firm",
    "hypothesis": "Ann leads the firm",
    "left": "Ann",
    "predicate": "runs",
    "right": "the firm",
}


def write_mlflow_files(folder: Path, columns: Sequence[str], run_id: str) -> None:
    """With this package's code, since it is on no index. The loader reads the weights from beside these files."""
    signature = ModelSignature(
        Schema([ColSpec("string", name) for name in columns]),
        Schema([ColSpec("double", "score"), ColSpec("long", "prediction")]),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pyfunc.save_model(
            folder,
            loader_module="conan_ray.tracking.serving",
            code_paths=[str(Path(__file__).parents[1])],
            mlflow_model=Model(artifact_path="model", run_id=run_id),
            signature=signature,
            input_example=pd.DataFrame([{name: _EXAMPLE[name.rpartition("_")[2]] for name in columns}]),
            # Without a label such as +cpu, which no index but the maker's has.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _NEEDED],
        )
