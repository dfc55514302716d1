"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run, from the copy of this package in a model."""

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from conan_ray.config.text import SIDES
from conan_ray.errors import UserError
from conan_ray.model.classifier import PairClassifier


class ServedClassifier:
    def __init__(self, classifier: PairClassifier) -> None:
        self._classifier = classifier

    def get_raw_model(self) -> PairClassifier:
        return self._classifier

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        try:
            for side in (side for side in SIDES if side in model_input):  # text patterns may read only parts
                if (blank := np.flatnonzero(model_input[side].astype(str).str.strip() == "")).size:
                    raise UserError(f"row {blank[0]}: {side} must be a sentence, and is empty")
            scores = self._classifier.score(model_input)
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return pd.DataFrame({"score": scores, "prediction": (scores > self._classifier.threshold).astype("int64")})


def _load_pyfunc(folder: str) -> ServedClassifier:
    """MLflow looks for this name."""
    return ServedClassifier(PairClassifier.from_pretrained(folder))
