#!/usr/bin/env bash
# Installs this clone's last commit on every worker of an existing Cloud TPU VM, and starts an experiment there.
#
#   launch/tpu_vm.sh NAME ZONE cifar10_rai [--workdir=gs://BUCKET/FOLDER] [--config.KEY=VALUE ...]
#
# Run it where gcloud is signed in. The experiment outlives the connection, and the same command resumes it.
# Without a gs:// workdir, the results are lost with the VM.
#
# It uses `gcloud compute tpus tpu-vm`, an API that Google now calls legacy and that does not reach the newest TPUs.
# On those, install rotax with "jax[tpu]" on each worker yourself: see docs/hardware.md.
set -euo pipefail

if (($# < 3)); then
  echo "Usage: launch/tpu_vm.sh NAME ZONE CONFIG[:BUDGET] [--config.KEY=VALUE ...]" >&2
  exit 2
fi
name=$1 zone=$2 config=$3
shift 3

tpu() { gcloud compute tpus tpu-vm "$@" --zone="$zone"; }

endpoints=$(tpu describe "$name" --format='value(networkEndpoints[].ipAddress)')
IFS=';' read -ra addresses <<<"$endpoints"
if ((${#addresses[@]} == 0)); then
  echo "$name has no running worker. Start it with: gcloud compute tpus tpu-vm start $name --zone=$zone" >&2
  exit 2
fi

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
git -C "$(dirname "$0")/.." archive --prefix=rotax/ --output="$scratch/rotax.tar.gz" HEAD
tpu scp "$scratch/rotax.tar.gz" "$name:" --worker=all
# uv brings a Python of its own, since the image's may be older than 3.11.
tpu ssh "$name" --worker=all --command='set -e
  tar -xzf rotax.tar.gz && cd rotax
  python3 -m pip install --quiet --upgrade --target=.uv uv
  [ -d .venv ] || .uv/bin/uv venv --python=3.12
  .uv/bin/uv pip install --quiet --editable . "jax[tpu]" gcsfs'

flags=$(printf ' %q' --config="$config" --config.system.platform=tpu "$@")
((${#addresses[@]} == 1)) || flags+=" --config.system.detect_cluster"
tpu ssh "$name" --worker=all --command="cd rotax
  ${PORT:+export JAX_COORDINATOR_PORT=$PORT}
  nohup .venv/bin/python -m rotax.main$flags >>rotax.log 2>&1 </dev/null &
  started=\$!
  sleep ${SECONDS_TO_WATCH:-45}
  kill -0 \$started 2>/dev/null || wait \$started || { tail -n 20 rotax.log; exit 1; }" || {
  echo "The experiment stopped with an error on a worker. The end of its log is above." >&2
  exit 1
}
echo "Started, and no worker has failed in the first ${SECONDS_TO_WATCH:-45} seconds. To follow the log:"
echo "  gcloud compute tpus tpu-vm ssh $name --zone=$zone --worker=all --command='tail -f rotax/rotax.log'"
