"""PostgreSQL, SeaweedFS as S3, and an MLflow server, each on loopback."""

import json
import os
import secrets
import shutil
from contextlib import contextmanager, suppress

import pyarrow.fs
import pytest

from tests.processes import BIN, Command, free_port, is_listening

_QUIET_MLFLOW = {
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH: `make services` installs it")


@contextmanager
def serving(port, *command, **options):
    server = Command(*command, **options)
    try:
        server.wait_until(lambda: is_listening(port))
        yield server
        server.watch()
        assert server.listened_only_on_loopback()
    finally:
        server.kill()


@contextmanager
def postgresql(folder):
    """Gives its URI."""
    port, password = free_port(), secrets.token_hex()
    (folder / "password").write_text(password)
    user = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []  # it refuses to run as root
    options = ["-D", folder / "db", "-U", "mlflow", "--auth=scram-sha-256", f"--pwfile={folder / 'password'}"]
    Command(*user, program("initdb"), *options, "--no-sync").finish()
    with serving(
        port, *user, program("postgres"), "-D", folder / "db", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"
    ) as db:
        db.wait_until(lambda: "ready to accept connections" in db.stderr)
        yield f"postgresql+psycopg2://mlflow:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def seaweedfs(folder):
    """Gives the environment that reaches its bucket, which is called conan."""
    key, secret = secrets.token_hex(8), secrets.token_hex()
    identity = {"name": "conan", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = [f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"]
    options += ["-volume.max=50", "-volume.minFreeSpace=100MiB", "-s3", f"-s3.config={folder / 's3.json'}"]
    options += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with serving(ports["s3.port"], program("weed"), "server", *options) as server:
        store = pyarrow.fs.S3FileSystem(
            access_key=key,
            secret_key=secret,
            endpoint_override=endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
        )

        def takes_objects():
            with suppress(OSError):
                store.create_dir("conan")
                with store.open_output_stream("conan/ready") as stream:
                    return stream.write(b"yes")

        server.wait_until(takes_objects)
        yield {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
        }


@contextmanager
def mlflow_server(port, store, artifacts, env=None):
    options = ["--backend-store-uri", store, "--artifacts-destination", artifacts, "--workers", 1]
    command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, *options]
    with serving(port, *command, env=_QUIET_MLFLOW | (env or {})):
        yield f"http://127.0.0.1:{port}"
