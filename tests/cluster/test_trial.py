import threading
from concurrent.futures import ThreadPoolExecutor

from conan_ray.cluster import trial


def test_a_reused_actor_trains_in_one_thread_whichever_calls_it(monkeypatch):
    monkeypatch.setattr(trial, "run_trial", lambda _: threading.current_thread())
    threads = set()
    for _ in range(3):
        with ThreadPoolExecutor(1) as caller:
            threads.add(caller.submit(trial.run_in_reused_actor, None).result())
    assert len(threads) == 1
