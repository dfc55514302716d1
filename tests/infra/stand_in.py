"""Plays srun, scontrol, ray and conan-ray for slurm.sbatch, and records each call in the current folder."""

import json
import os
import signal
import sys
import time
from pathlib import Path

name, *arguments = sys.argv[1:]
fault = os.environ.get("FAULT")


def record(event):
    entry = {"event": event, "arguments": arguments, "environment": dict(os.environ), "pid": os.getpid()}
    with Path("calls").open("a") as calls:
        calls.write(json.dumps(entry) + "\n")


def run_until_terminated(event, seconds_to_end):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.alarm(60)  # so that a failed test leaves nothing behind
    record(event)
    signal.sigwait([signal.SIGTERM])
    time.sleep(seconds_to_end)
    record(f"{event} ended")


if name == "scontrol" and arguments == ["show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]:
    print(os.environ["SLURM_JOB_NODELIST"].replace(",", "\n"))
elif name == "scontrol" and arguments[:2] == ["show", "node"]:
    print(f"NodeName={arguments[2]} Arch=x86_64\n   NodeAddr={arguments[2]}-net NodeHostName={arguments[2]}")
elif name == "srun":
    record("srun")
    os.execvp("ray", arguments[arguments.index("ray") :])
elif name == "ray" and arguments[0] == "start":
    role = "head" if "--head" in arguments else "worker"
    if fault == f"{role} fails":
        sys.exit(1)
    run_until_terminated(role, 0)
elif name == "ray" and arguments[:2] == ["list", "nodes"]:
    record("list")
    events = [json.loads(line)["event"] for line in Path("calls").read_text().splitlines()]
    if "head" not in events:
        sys.exit(1)
    workers = 0 if fault == "workers never join" else events.count("worker")
    print(json.dumps([{"state": "ALIVE"}] * (1 + workers)))
elif name == "conan-ray" and fault == "long search":
    run_until_terminated("driver", 0.5)
elif name == "conan-ray":
    record("driver")
    sys.exit(2 if fault == "search fails" else 0)
else:
    sys.exit(f"unexpected: {name} {arguments}")
