"""Running the commands as a user would, and watching what they start."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


class Command:
    """A running command, with every process and listening address that it has been seen to have."""

    def __init__(self, *arguments, env=None, cpus=None, cwd=ROOT):
        self._outputs = [tempfile.TemporaryFile("ab+") for _ in range(2)]  # noqa: SIM115  # a pipe would fill
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._outputs[0],
            stderr=self._outputs[1],
            preexec_fn=lambda: _prepare_child(cpus),
        )
        self.family, self.listening = set(), set()

    @property
    def stdout(self):
        return os.pread(self._outputs[0].fileno(), 2**26, 0).decode(errors="replace")

    @property
    def stderr(self):
        return os.pread(self._outputs[1].fileno(), 2**26, 0).decode(errors="replace")

    def watch(self):
        with suppress(psutil.Error):
            parent = psutil.Process(self.process.pid)
            self.family |= {parent, *parent.children(recursive=True)}
        for member in self.family:
            with suppress(psutil.Error):
                if member.is_running():
                    self.listening |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                assert condition(), self.stdout + self.stderr
            self.watch()
            time.sleep(0.3)

    def finish(self, expected_status=0, seconds=400):
        for _ in range(seconds):
            self.watch()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=1)
                break
        else:
            self.kill()
            raise AssertionError(f"hung: {self.stdout}{self.stderr}")
        assert self.process.returncode == expected_status, self.stdout + self.stderr
        return self

    def kill(self):
        self.watch()
        for member in self.family:
            with suppress(psutil.Error):
                member.kill()
        self.process.wait()

    def survivors(self):
        alive = psutil.wait_procs(self.family, timeout=15)[1]
        return [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]

    def listened_only_on_loopback(self):
        addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in self.listening]
        return bool(addresses) and all(address.is_loopback for address in addresses)


def _prepare_child(cpus):
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits that it is ignored
    if cpus:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])


def conan(*arguments, **options):
    return Command(BIN / "conan-ray", *arguments, **options)


def settings(**values):
    """`--set` arguments; dotted names are spelt with two underscores."""
    return [part for name, value in values.items() for part in ("--set", f"{name.replace('__', '.')}={value}")]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


_given_ports = set()


def free_port():
    """Never one twice: the system may offer it again before its server has taken it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port
