# One image for the Ray head, its workers and the MLflow server. From the checkout's root:
#   docker build -f infra/Dockerfile -t conan-ray:0.1.0 .
FROM python:3.14-slim

# wget is for health probes, KubeRay's among them, and socat for the S3 relay in compose.yaml.
# A volume mounted on .cache takes that folder's owner.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends socat wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --user-group conan \
    && install -d -o conan -g conan /home/conan/.cache

WORKDIR /app

# An empty package brings the dependencies, so that a change to the code keeps this layer.
# No virtual environment: KubeRay may start Ray in a login shell, which resets PATH.
COPY pyproject.toml ./
COPY infra/constraints.txt infra/
RUN mkdir conan_ray && touch README.md conan_ray/__init__.py \
    && pip install --no-cache-dir --constraint infra/constraints.txt '.[server]'

COPY README.md ./
COPY conan_ray conan_ray
COPY jobs jobs
COPY tune_spaces tune_spaces
RUN chmod -R a+rX . && pip install --no-cache-dir --no-deps --force-reinstall .

ENV DISABLE_SAFETENSORS_CONVERSION=1 \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=""
# By default `ray job stop` leaves a search only 3 s to end.
ENV RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=60

# By number, or Kubernetes cannot tell that it is not root.
USER 1000:1000
CMD ["conan-ray", "--help"]
