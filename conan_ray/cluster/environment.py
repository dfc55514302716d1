"""Environment variables that keep Ray and the libraries around it to this machine."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, `ray start` still reports that they are off, unless it has no address for that.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Otherwise loading a .bin checkpoint asks the hub to convert it.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}

SINGLE_MACHINE = {
    # Despite its name, this makes Ray listen on loopback on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray's dashboard asks the cloud's metadata service who hosts it, and has no switch for that.
    # A proxy with no host, for those two addresses alone, fails the request before any socket opens.
    "http://169.254.169.254_proxy": "off://",
    "http://metadata.google.internal_proxy": "off://",
}


def turn_telemetry_off() -> None:
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
