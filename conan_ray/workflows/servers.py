"""`start` and `ui`: Ray's and MLflow's own servers, on loopback."""

import errno
import os
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn
from urllib.parse import urlsplit

from conan_ray.cluster.environment import SINGLE_MACHINE
from conan_ray.errors import UserError


def start_ray(arguments: Sequence[str]) -> NoReturn:
    # A job's `python` is looked up on the head's PATH, and must be this environment's.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])  # noqa: PTH120
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", *arguments]
    os.execve(sys.executable, command, {**os.environ, **SINGLE_MACHINE, "PATH": path})


def serve_ui(storage: str | None, port: int) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        # Not at the top, since `start` needs no MLflow.
        from conan_ray.storage.runs import storage_place
        from conan_ray.tracking.server import latest_route, ui_server
        from conan_ray.tracking.store import existing_uri, tracking_server

        remote = urlsplit(tracking_server() or "")
        if remote.scheme in ("http", "https"):
            link = f"{remote.scheme}://{remote.netloc.rpartition('@')[2]}{remote.path}"
            print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: {link}")
            print("There, open the experiment named after your data, and follow its Latest search links.")
            return
        uri = existing_uri(storage_place(storage))
        with _listen(port) as listener, ui_server(uri, listener) as server:
            address = f"http://127.0.0.1:{server.port}/"
            link = address + (latest_route(uri) or "")
            if charts := latest_route(uri, charts=True):
                print(f"Trials: {link}\nCharts: {address}{charts}")
            print(f"MLflow is at {address} until you press Ctrl-C.", flush=True)
            if _has_desktop():  # some browsers' commands do not return
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
            server.serve_forever()


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"--port must be from 0 (any free port) to 65535, not {port}")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
        raise UserError(f"port {port} {cause}: choose another with --port, or any free one with --port 0") from None


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    native = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    return sys.stdout.isatty() and bool(display or native)
