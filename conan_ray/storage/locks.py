"""One job at a time in a folder. A killed job's hold ends by itself."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from filelock import FileLock, Timeout

from conan_ray.errors import UserError
from conan_ray.storage.places import Place, StorageError

SECONDS_PER_BEAT = 2.0
_MISSED_BEATS = 10


@contextmanager
def exclusive(folder: Place) -> Iterator[Callable[[], None]]:
    """Gives a check, which raises if another job has taken the folder since."""
    busy = UserError(f"another job is running in {folder}: wait for it, or choose another --name")
    if folder.local is None:
        with _leased(folder / ".lease", busy) as check:
            yield check
        return
    with folder.explained("write"):
        folder.local.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder.local / ".lock").acquire(timeout=0)
        except Timeout:
            raise busy from None
    with lock:
        yield lambda: None


@contextmanager
def _leased(lease: Place, busy: UserError) -> Iterator[Callable[[], None]]:
    """An object store has no locks. The holder keeps rewriting an object, so that no clocks need agree."""
    me = uuid.uuid4().hex.encode()
    done, lost = threading.Event(), threading.Event()

    def holder() -> bytes:
        return lease.read_bytes() if lease.exists() else b""

    def renew() -> None:
        for beat in count():
            with suppress(StorageError):  # an outage shows where results are written
                if not holder().startswith(me):
                    return lost.set()
                lease.write_bytes(b"%s %d" % (me, beat))
            if done.wait(SECONDS_PER_BEAT):
                return None
        return None

    def check() -> None:
        if lost.is_set():
            raise busy

    if seen := holder():
        for _ in range(_MISSED_BEATS):
            time.sleep(SECONDS_PER_BEAT)
            if not (now := holder()):
                break
            if now != seen:
                raise busy
    lease.write_bytes(me)
    time.sleep(SECONDS_PER_BEAT)  # of two that start together, the last to write goes on
    if holder() != me:
        raise busy
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield check
    finally:
        done.set()
        renewing.join()
        with suppress(StorageError):
            if holder().startswith(me):
                lease.remove()
