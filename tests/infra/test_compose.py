"""The Compose files, as Compose itself resolves them. No engine is needed."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

SECRETS = ["RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY"]


def make_secrets(folder):
    subprocess.run([folder / "make-secrets.sh"], check=True, capture_output=True, umask=0)
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


@pytest.fixture
def folder(infra, tmp_path):
    return shutil.copytree(infra, tmp_path / "infra", ignore=shutil.ignore_patterns(".env"))


@pytest.fixture
def resolve(folder, program):
    def run(*more):
        files = [f"--file={folder / name}" for name in ("compose.yaml", *more)]
        command = [program("docker-compose"), *files, "config", "--format=json"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    return run


@pytest.fixture
def services(folder, resolve):
    make_secrets(folder)
    result = resolve("compose.gpu.yaml")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def test_secrets_are_random_private_and_made_once(folder):
    first = make_secrets(folder)
    assert list(first) == SECRETS
    assert (folder / ".env").stat().st_mode & 0o777 == 0o600
    assert make_secrets(folder) == first
    (folder / ".env").unlink()
    values = {*first.values(), *make_secrets(folder).values()}
    assert len(values) == 2 * len(SECRETS)
    assert all(re.fullmatch("[0-9a-f]{64}", value) for value in values)


def test_git_ignores_the_secrets(folder, program):
    subprocess.run([program("git"), "init", "--quiet"], cwd=folder.parent, check=True)
    subprocess.run(["git", "-c", "core.excludesFile=", "check-ignore", "infra/.env"], cwd=folder.parent, check=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_refuses_to_start_without_a_secret(folder, resolve, missing):
    secrets = make_secrets(folder) | {missing: ""}
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    result = resolve()
    assert result.returncode != 0
    assert missing in result.stderr
    assert "make-secrets.sh" in result.stderr


def test_every_service_is_confined(folder, services):
    secrets = make_secrets(folder).values()
    for name, service in services.items():
        assert service["user"] in ("1000:1000", "postgres"), name
        assert service["cap_drop"] == ["ALL"], name
        assert service["security_opt"] == ["no-new-privileges:true"], name
        assert service.get("network_mode") != "host", name
        assert all(port.get("host_ip") == "127.0.0.1" for port in service.get("ports", [])), name
        for variable, value in service.get("environment", {}).items():
            assert value in secrets or not re.search("TOKEN|PASSWORD|KEY", variable), (name, variable)


def test_ray_nodes_share_a_token_and_only_workers_train(folder, services):
    head, worker = services["head"], services["worker"]
    for node in (head, worker):
        assert node["environment"]["RAY_AUTH_MODE"] == "token"
        assert node["environment"]["RAY_AUTH_TOKEN"] == make_secrets(folder)["RAY_AUTH_TOKEN"]
        assert int(node["shm_size"]) > int(option(node, "--object-store-memory"))
    assert option(head, "--num-cpus") == "0"
    assert option(worker, "--address") == f"head:{option(head, '--port')}"
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_mlflow_admits_the_name_that_the_head_calls_it_by(services):
    from mlflow.server.security_utils import is_allowed_host_header

    allowed = option(services["mlflow"], "--allowed-hosts").split(",")
    assert is_allowed_host_header(allowed, urlsplit(services["head"]["environment"]["MLFLOW_TRACKING_URI"]).netloc)
    assert is_allowed_host_header(allowed, "127.0.0.1:5000")
    assert not is_allowed_host_header(allowed, "other.example:5000")


def test_seaweedfs_is_reached_only_through_its_s3_port(services):
    weed, (_, outer, inner) = services["seaweedfs"], services["s3"]["command"]
    assert weed["network_mode"] == "service:s3"
    assert option(weed, "-ip.bind") == "127.0.0.1"
    assert option(weed, "-master.telemetry") == "false"
    assert inner.startswith(f"TCP:127.0.0.1:{option(weed, '-s3.port')},")
    for name in ("head", "worker", "mlflow", "bucket"):
        client = services[name]["environment"]
        assert outer.startswith(f"TCP-LISTEN:{urlsplit(client['AWS_ENDPOINT_URL']).port},")
        for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            assert client[key] == weed["environment"][key]


def test_seaweedfs_knows_its_flags(services, program):
    usage = subprocess.run([program("weed"), "server", "-h"], capture_output=True, text=True)
    known = set(re.findall(r"^  (-\S+)", usage.stdout + usage.stderr, re.MULTILINE))
    command = services["seaweedfs"]["command"]
    assert {flag.partition("=")[0] for flag in command[command.index("server") + 1 :]} <= known


def option(service, name):
    (value,) = [part.partition("=")[2] for part in service["command"] if part.startswith(f"{name}=")]
    return value
