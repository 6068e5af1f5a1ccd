#!/usr/bin/env bash
# One experiment over the GPUs of several nodes, with one process on each.
#
#   sbatch --nodes=2 --gres=gpu:4 launch/slurm_multi_node.sh cifar10_rai runs/cifar10 [--config.KEY=VALUE ...]
#
# JAX finds the nodes itself, and the first listens on PORT if that is set.
# PYTHON is the interpreter that has rotax.
#
#SBATCH --job-name=rotax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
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
[[ -z ${PORT:-} ]] || export JAX_COORDINATOR_PORT=$PORT
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Slurm 22.05 to 23.02 do not pass it on by themselves.

# As in slurm_array.sh. sbatch runs a copy of the script, so the two cannot source a common file.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

status=0
# Under Slurm, JAX would give each process one GPU only.
# shellcheck disable=SC2016  # Each node's shell counts its own GPUs.
srun bash -c 'JAX_LOCAL_DEVICE_IDS=$(seq -s, 0 $((${SLURM_GPUS_ON_NODE:-1} - 1))) exec "$@"' rotax \
  "${PYTHON:-python}" -m rotax.main --config="$1" --workdir="$2" --config.system.platform=gpu "${@:3}" \
  --config.system.detect_cluster || status=$?

if ((status == 143)) && ! $ended_by_slurm; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
