"""The winner in a new environment, which has only what its requirements.txt names."""

import os
import sys

import pytest
import requests

from conan_ray import PairClassifier
from conan_ray.storage.places import Place
from conan_ray.tracking.store import download_model
from tests.processes import Command, conan, free_port, settings
from tests.runs import summary_of
from tests.services import serving

PAIRS = [("Ann won", "Ann played"), ("Zoë's </s> dog", "a house\nof cards")]


@pytest.mark.timeout(1500)
def test_mlflow_serves_the_same_scores_and_refuses_bad_requests(ray_home, data, tiny_model, tmp_path):
    arguments = ["--data", data, "--model", tiny_model(), "--storage", tmp_path, "--name", "a", "--trials", 1]
    conan("tune", *arguments, *settings(train__epochs=1)).finish()
    uri, environment = summary_of(tmp_path / "a")["best"]["model_uri"], tmp_path / "environment"
    requirements = download_model(uri, Place.at(tmp_path), tmp_path / "download") / "requirements.txt"
    Command(sys.executable, "-m", "venv", environment).finish()
    Command(environment / "bin/pip", "install", "--no-compile", "--requirement", requirements).finish(seconds=1200)
    Command(environment / "bin/python", "-c", "import conan_ray", cwd=tmp_path).finish(1)

    port, model = free_port(), PairClassifier.from_pretrained(tmp_path / "a/best")
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "PATH": f"{environment}/bin:{os.defpath}"}
    command = [environment / "bin/mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "--port", port]
    with serving(port, *command, env=variables, cwd=tmp_path), requests.Session() as http:
        http.trust_env = False

        def post(*records):
            return http.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records})

        answers = post(*({"premise": premise, "hypothesis": hypothesis} for premise, hypothesis in PAIRS)).json()
        assert [answer["score"] for answer in answers["predictions"]] == pytest.approx(model.score(PAIRS), abs=1e-6)
        assert [answer["prediction"] for answer in answers["predictions"]] == model.predict(PAIRS).tolist()
        for record, cause in (
            ({"premise": "a"}, "hypothesis"),
            ({"premise": "a", "hypothesis": " "}, "row 0: hypothesis must be a sentence"),
            ({"premise": None, "hypothesis": "b"}, "premise"),
            ({"premise": ["a"], "hypothesis": "b"}, "premise"),
        ):
            refusal = post(record)
            assert (refusal.status_code, cause in refusal.json()["message"]) == (400, True), refusal.text
