import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from conan_ray.errors import UserError
from conan_ray.storage.places import Place
from conan_ray.workflows.servers import serve_ui


@pytest.fixture(autouse=True)
def keep_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def ui(storage, track, trial, tmp_path):
    tracker = track()
    tracker.log_trial(trial(0))
    (model := tmp_path / "model").mkdir()
    (model / "conan.json").write_text("{}")
    tracker.models.keep([0], lambda _: Place.at(model))
    (cwd := tmp_path / "cwd").mkdir()
    command = [sys.executable, "-m", "conan_ray", "ui", "--storage", storage, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=cwd) as process:
        yield process
        process.kill()
    assert not list(cwd.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_ui_serves_the_store_on_loopback_and_stops_cleanly(ui, stop):
    lines = [ui.stdout.readline() for _ in range(3)]
    link = urlsplit(lines[0].removeprefix("Trials: ").strip())
    address = f"http://127.0.0.1:{link.port}"
    process = psutil.Process(ui.pid)
    assert {tuple(c.laddr) for c in process.net_connections()} == {("127.0.0.1", link.port)}
    with requests.Session() as http:
        http.trust_env = False
        assert link.fragment in http.get(address).text
        query = {"experiment_ids": ["1"], "filter": "tags.trial = '0'"}
        (run,) = http.post(f"{address}/ajax-api/2.0/mlflow/runs/search", json=query).json()["runs"]
        artifact = {"run_uuid": run["info"]["run_id"], "path": "model/conan.json"}
        assert http.get(f"{address}/get-artifact", params=artifact).text == "{}"
        assert http.get(f"{address}/ajax-api/3.0/mlflow/ui-telemetry").json()["disable_ui_telemetry"]
        assert http.get(address, headers={"Host": "other.example"}).status_code == 403
        assert not process.children()
        ui.send_signal(stop)
        assert ui.wait(10) == 0
    assert ui.stdout.read() == ""


def test_no_store_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no MLflow store"):
        serve_ui(str(tmp_path), 0)


def test_a_bad_port_is_refused(storage):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="is in use"):
        serve_ui(str(storage), taken.getsockname()[1])
    with pytest.raises(UserError, match="65535"):
        serve_ui(str(storage), 70_000)


def test_a_server_is_named_without_its_credentials(monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ann:sec@ret@mlflow.invalid:8443/team?token=secret")
    serve_ui(None, 0)
    assert capsys.readouterr().out.splitlines()[0].endswith(" https://mlflow.invalid:8443/team")
