import functools
import http.server
import threading

import pooch
import pyarrow as pa
import pytest

from conan_ray.config.settings import Columns
from conan_ray.data.spool import read_spooled
from conan_ray.data.unlabelled import spool_unlabelled


@pytest.fixture(autouse=True)
def only_loopback_downloads(monkeypatch):
    """A test that slips must fail, not fetch a real benchmark."""
    download = pooch.HTTPDownloader.__call__

    def guarded(self, url, *args, **kwargs):
        if not url.startswith("http://127.0.0.1:"):
            pytest.fail(f"a test tried to download {url}")
        return download(self, url, *args, **kwargs)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", guarded)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file under the test's folder, and gives its path as a source."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_file


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder "served" of the test's folder; `requests` lists the paths that were asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.requests.append(self.path)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        running.url, running.requests = f"http://127.0.0.1:{running.server_port}", []
        thread = threading.Thread(target=running.serve_forever, args=(0.01,))
        thread.start()
        yield running
        running.shutdown()
        thread.join()


@pytest.fixture
def load_unlabelled(tmp_path_factory):
    """A source's rows, and the sentences of those that can be scored."""

    def load(source, columns=Columns()):  # noqa: B008
        spooled = spool_unlabelled(source, columns, tmp_path_factory.mktemp("spool"))
        sentences = pa.concat_tables(read_spooled(file.read_bytes()) for file in spooled.pair_files)
        return pa.concat_tables(rows for rows, _ in spooled.pieces()), sentences

    return load
