#!/usr/bin/env bash
# One experiment over the GPUs of several nodes, with one process on each.
#
#   sbatch --nodes=2 --gpus-per-node=4 launch/slurm_multi_node.sh cifar10_rai runs/cifar10 [--config.KEY=VALUE ...]
#
# The first node listens on PORT (default: from the job's number). PYTHON is the interpreter that has rotax.
#
#SBATCH --job-name=rotax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@120
#SBATCH --open-mode=append
set -euo pipefail

if (($# < 2)) || [[ -z ${SLURM_JOB_NODELIST:-} ]]; then
  echo "Usage: sbatch --nodes=N launch/slurm_multi_node.sh CONFIG[:BUDGET] WORKDIR [--config.KEY=VALUE ...]" >&2
  exit 2
fi
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# As in slurm_array.sh. sbatch runs a copy of the script, so the two cannot source a common file.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

status=0
# shellcheck disable=SC2016  # Each node's shell expands its own SLURM_PROCID.
srun bash -c 'exec "$@" --config.system.host_index="$SLURM_PROCID"' rotax \
  "${PYTHON:-python}" -m rotax.main --config="$1" --workdir="$2" --config.system.platform=gpu "${@:3}" \
  --config.system.hosts="$SLURM_JOB_NUM_NODES" \
  --config.system.coordinator="$first_node:${PORT:-$((20000 + SLURM_JOB_ID % 10000))}" || status=$?

if ((status == 143)) && ! $ended_by_slurm; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
