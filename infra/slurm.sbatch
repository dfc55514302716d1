#!/usr/bin/env bash
# A search on a Ray cluster that lasts as long as the allocation. The arguments are those of `conan-ray tune`:
#   sbatch --nodes=2 --gpus-per-node=4 infra/slurm.sbatch tune_spaces/levy_holt.yaml --storage /shared/results
#
# Whole nodes, since Ray takes fixed ports and offers every core that it sees.
#SBATCH --job-name=conan-ray
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
# The search outlives a lost worker, goes on after a requeue, and gets two minutes to end before the time limit.
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@120
set -euo pipefail

: "${SLURM_JOB_ID:?submit this script with sbatch}"
start_seconds=${CONAN_START_SECONDS:-300}

export DISABLE_SAFETENSORS_CONVERSION=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 MLFLOW_DISABLE_TELEMETRY=true
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=

# In the environment alone: other users can read command lines, and a file would outlast the job.
RAY_AUTH_TOKEN=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
unset RAY_AUTH_TOKEN_PATH RAY_ADDRESS RAY_API_SERVER_ADDRESS
export no_proxy="127.0.0.1,${no_proxy:-${NO_PROXY:-}}" # or a site's proxy would be sent the token
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/ray-$SLURM_JOB_ID} # /tmp/ray may be another user's

head=$SLURMD_NODENAME # the driver runs here, and needs a Ray node beside it
head_address=$(scontrol show node "$head" | grep -o 'NodeAddr=[^ ]*' | cut -d= -f2):6379
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
steps=()
driver=

# A step for each node, so that one can fail alone.
start_ray() {
  local node=$1
  shift
  srun --nodes=1 --ntasks=1 --nodelist="$node" --cpu-bind=none --export=ALL ray start --block "$@" &
  steps+=($!)
}

alive_nodes() {
  timeout 30 ray list nodes --address=http://127.0.0.1:8265 --filter=state=ALIVE --format=json --limit=10000 \
    2>/dev/null | grep -o '"ALIVE"' | wc -l
}

await_nodes() {
  local deadline=$((SECONDS + start_seconds)) step
  until (($(alive_nodes) >= ${#steps[@]})); do
    for step in "${steps[@]}"; do
      kill -0 "$step" 2>/dev/null || fail "Ray ended on a node while starting"
    done
    ((SECONDS < deadline)) || fail "Ray's nodes did not all start within $start_seconds s"
    sleep 1
  done
}

fail() {
  echo "$1. Its logs are in $RAY_TMPDIR on each node." >&2
  exit 1
}

# The driver first, since it needs the cluster to end its trials. `ray stop` would also end other clusters of this user.
# shellcheck disable=SC2329  # a trap calls it
stop() {
  trap '' TERM INT
  if [[ $driver ]]; then
    kill "$driver" 2>/dev/null || true
    wait "$driver" || true
  fi
  if ((${#steps[@]})); then
    kill "${steps[@]}" 2>/dev/null || true
    wait
  fi
}
trap stop EXIT
trap 'exit 143' TERM
trap 'exit 130' INT

start_ray "$head" --head --port=6379 --dashboard-host=127.0.0.1 --dashboard-port=8265
await_nodes
for node in $nodes; do
  [[ $node == "$head" ]] || start_ray "$node" --address="$head_address"
done
await_nodes

# A requeued job keeps its id, and so its name. A --name among the arguments comes later and wins.
# In the background, since bash handles no signal while a foreground command runs.
RAY_ADDRESS=$head_address conan-ray tune --name "slurm-$SLURM_JOB_ID" "$@" &
driver=$!
status=0
wait "$driver" || status=$?
driver=
exit "$status"
