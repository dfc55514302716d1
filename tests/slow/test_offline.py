"""A model from a stand-in for the hub, which then goes away."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.processes import conan, settings
from tests.runs import summary_of

COMMIT = "ab" * 20


def hub_for(folder, requests):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            file = Path(folder, self.path.partition("?")[0].rpartition("/")[2])
            found = "/resolve/" in self.path and file.is_file()
            is_listing = "/tree/" in self.path
            content = file.read_bytes() if found else b"[]" * is_listing
            self.send_response(200 if found or is_listing else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("Content-Length", str(len(content)))
            self.send_header(
                *(("ETag", hashlib.sha1(content).hexdigest()) if found else ("X-Error-Code", "EntryNotFound"))
            )
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


def test_after_a_dry_run_a_job_asks_the_hub_nothing(ray_home, data, tiny_model, tmp_path):
    requests = []
    with hub_for(tiny_model(), requests) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            "HF_HUB_OFFLINE": 0,
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_ETAG_TIMEOUT": 1_500_000_000,  # as behind a mirror
            "NO_PROXY": "127.0.0.1",
        }
        environment |= {"HF_HUB_CACHE": tmp_path / "cache", "HF_HOME": tmp_path / "home", "HF_TOKEN": ""}
        arguments = ["tune", "--data", data, "--model", "team/tiny", "--storage", tmp_path / "results", "--name", "a"]
        conan(*arguments, "--dry-run", env=environment).finish()
        assert any(path.endswith("model.safetensors") for path in requests)
        assert not (tmp_path / "results").exists()
        requests.clear()
        conan(*arguments, "--trials", 1, *settings(train__epochs=1), env=environment).finish()
        assert (requests, summary_of(tmp_path / "results/a")["best"]["model_revision"]) == ([], COMMIT)

        # A new head, whose cache is empty, goes on with the run's own revision.
        conan(*arguments, "--dry-run", env=environment | {"HF_HUB_CACHE": tmp_path / "empty"}).finish()
        hub.shutdown()
    assert {path.split("/")[4] for path in requests if "/resolve/" in path} == {COMMIT}
