#!/usr/bin/env bash
# One class and seed in each task of a Slurm array, all into one workdir. Ten classes with three seeds:
#
#   sbatch --array=0-29 launch/slurm_array.sh cifar10_rai runs/cifar10 [--config.KEY=VALUE ...]
#
# CLASSES lists names or indices, separated by spaces (default: 0 to 9). Task t takes the class at t modulo their
# number, and the quotient as its seed. PYTHON is the interpreter that has rotax.
#
#SBATCH --job-name=rotax
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@120
#SBATCH --open-mode=append
set -euo pipefail

if (($# < 2)) || [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
  echo "Usage: sbatch --array=0-N launch/slurm_array.sh CONFIG[:BUDGET] WORKDIR [--config.KEY=VALUE ...]" >&2
  exit 2
fi
if [[ " ${*:3}" =~ \ --config\.(seeds|data\.classes)([=\ ]|$) ]]; then
  echo "The task's number sets ${BASH_REMATCH[1]}. Choose classes with CLASSES, and seeds with --array." >&2
  exit 2
fi
list=${CLASSES:-$(seq 0 9)}
read -ra classes <<<"${list//$'\n'/ }"

# The warning before the time limit reaches rotax alone. When this shell is signalled too, Slurm is ending the job:
# it requeues a pre-empted one itself, and a cancelled one must stay cancelled.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

# On Slurm 22.05 to 23.02, srun does not inherit the job's CPUs.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

status=0
srun "${PYTHON:-python}" -m rotax.main --config="$1" --workdir="$2" --config.system.platform=gpu "${@:3}" \
  --config.data.classes="${classes[SLURM_ARRAY_TASK_ID % ${#classes[@]}]}" \
  --config.seeds=$((SLURM_ARRAY_TASK_ID / ${#classes[@]})) || status=$?

if ((status == 143)) && ! $ended_by_slurm; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
