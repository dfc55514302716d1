"""What the user reads: plain lines and one line of progress, in a terminal or in a job's log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console as RichConsole
from rich.live import Live
from rich.text import Text

_SECONDS_BETWEEN_LOGGED_PROGRESS = 20


class Console:
    def __init__(self, stream: TextIO) -> None:
        self._rich = RichConsole(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live: Live | None = None
        self._last_line_at = time.monotonic()

    def say(self, line: str) -> None:
        self._rich.print(line)
        self._last_line_at = time.monotonic()

    def progress(self, line: str) -> None:
        """Rewritten in place in a terminal; in a log, a new line now and then."""
        if self._rich.is_terminal:
            if self._live is None:
                self._live = Live(
                    console=self._rich,
                    transient=True,
                    auto_refresh=False,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(Text(line, style="dim", no_wrap=False), refresh=True)
        elif time.monotonic() - self._last_line_at >= _SECONDS_BETWEEN_LOGGED_PROGRESS:
            self.say(line)

    def end_progress(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    @contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        """Progress for work that cannot be counted."""
        started, done = time.monotonic(), threading.Event()

        def tick() -> None:
            while not done.wait(1):
                self.progress(f"{what}: {duration(time.monotonic() - started)} so far")

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.end_progress()

    @contextmanager
    def counting(self, what: str, total: int) -> Iterator[Callable[[float], None]]:
        """Progress through `total` pairs; call the result with each further count."""
        started, done = time.monotonic(), 0.0

        def advance(count: float) -> None:
            nonlocal done
            done += count
            left = (time.monotonic() - started) * max(total - done, 0) / max(done, 1e-9)
            self.progress(f"{what}: {done:,.0f} of {total:,} pairs, about {duration(left)} left")

        try:
            yield advance
        finally:
            self.end_progress()


@contextmanager
def console_apart_from(log: Path) -> Iterator[Console]:
    """A console on standard output, while all else that the process prints goes to `log`.

    Ray writes from Python, from C++ and on behalf of its workers, so only the descriptors catch it all.
    """
    _flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file, os.fdopen(os.dup(1), "w", errors="replace") as stream:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
        # In a notebook, sys.stdout is not descriptor 1.
        console = Console(stream if sys.stdout is sys.__stdout__ else sys.stdout)
        try:
            with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
                yield console
        finally:
            console.end_progress()
            _flush()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figures(
    metrics: Mapping[str, float | None], names: tuple[str, ...], intervals: Mapping[str, list[float]] | None = None
) -> str:
    def figure(name: str) -> str:
        return f"{name} {metrics[name]:.4f}" + (" ({:.3f}-{:.3f})".format(*intervals[name]) if intervals else "")

    return "  ".join(figure(name) for name in dict.fromkeys(names) if metrics[name] is not None)


def settings_line(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name.rpartition('.')[2]}={value}" for name, value in params.items())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # the log's disk may be full
            stream.flush()
