#!/usr/bin/env bash
# Measures a GPU or TPU, with the most valuable results first.
#
#   launch/measure_accelerator.sh [--allow-cpu] FOLDER [--config.KEY=VALUE ...]
#
# MINUTES limits the time. Stop it whenever you like: what has finished is kept, and the same command carries on.
# BUDGET is fast by default. CLASSES lists names or indices, separated by spaces (default: airplane and bird, the only
# classes whose training images it then needs). PYTHON is the interpreter that has rotax. --allow-cpu tries the script
# without an accelerator, at the cpu budget.
# shellcheck disable=SC2329  # `attempt` calls the other functions.
set -euo pipefail

allow_cpu=false
if [[ ${1:-} == --allow-cpu ]]; then
  allow_cpu=true
  shift
fi
if (($# < 1)) || [[ $1 == -* || $1 == *://* || ! ${MINUTES:-0} =~ ^[0-9]+$ ]]; then
  echo "Usage: [MINUTES=9] launch/measure_accelerator.sh [--allow-cpu] LOCAL_FOLDER [--config.KEY=VALUE ...]" >&2
  exit 2
fi
folder=$1 python=${PYTHON:-python} benchmarks=$(dirname "$0")/../benchmarks
shift
flags=("$@")
if [[ " $*" =~ \ --config\.(data\.classes|method\.rotation_aware|system\.platform)([=\ ]|$) ]]; then
  echo "This script sets ${BASH_REMATCH[1]} itself, so leave that flag out. CLASSES chooses the classes." >&2
  exit 2
fi

platform=$("$python" -c 'import jax; print(jax.default_backend())')
budget=${BUDGET:-fast} checked_network=resnet18
if [[ $platform == cpu ]]; then
  if ! $allow_cpu; then
    echo 'JAX finds no accelerator. Run pip install "jax[cuda13]" or "jax[tpu]", or pass --allow-cpu first.' >&2
    exit 2
  fi
  budget=${BUDGET:-cpu} checked_network=narrow
fi

seconds_to_save=15 failures=0

# Runs Python within the time that is left. A training that is told to stop saves a checkpoint.
in_time() {
  if [[ -z ${MINUTES:-} ]]; then
    "$python" "$@"
    return
  fi
  local left=$((60 * MINUTES - seconds_to_save - SECONDS))
  ((left > 0)) || return 124
  timeout --kill-after=$((seconds_to_save - 5)) "$left" "$python" "$@"
}

# One measurement's failure does not cost the others.
attempt() {
  "$@" && return
  if [[ -n ${MINUTES:-} ]] && ((SECONDS >= 60 * MINUTES - seconds_to_save)); then
    echo "The $MINUTES minutes are over. The same command carries on from $folder." >&2
    exit $((failures > 0))
  fi
  echo "Failed: $*" >&2
  failures=$((failures + 1))
}

# A result takes its name only once it is whole, and is then kept.
keep() {
  local result=$folder/$1
  shift
  in_time "$@" >"$result.part" || { cat "$result.part" >&2 && return 1; }
  mv "$result.part" "$result"
}

benchmark() {
  [[ -f $folder/$1.json ]] || keep "$1.json" "$benchmarks/$2.py" --json "${@:3}" || return
  cat "$folder/$1.json"
}

experiment() {
  in_time -m rotax.main --workdir="$folder/cifar10" --config.system.platform="$platform" "$@" "${flags[@]}" >/dev/null &&
    keep table.md -m rotax.cli table "$folder/cifar10"
}

comparison=(--rounds=3)
if [[ $platform == tpu ]] ||
  ! "$python" -c "import torch; assert '$platform' == 'cpu' or torch.cuda.is_available()" 2>/dev/null; then
  echo "No PyTorch that can use this $platform: measuring rotax alone." >&2
  comparison+=(--no-pytorch)
fi
read -ra classes <<<"$(tr '\n' ' ' <<<"${CLASSES:-airplane bird}")"

mkdir -p "$folder"
attempt benchmark precision precision --network="$checked_network"
attempt benchmark train_step train_step --no-compiled "${comparison[@]}"
# Class by class, so that a run cut short leaves pairs to compare.
for class in "${classes[@]}"; do
  for mask in True False; do
    attempt experiment --config="cifar10_rai:$budget" --config.data.classes="$class" \
      --config.method.rotation_aware="$mask" --config.system.profile
  done
done
attempt benchmark train_step_compiled train_step "${comparison[@]}"
attempt benchmark train_step_short train_step --network=equivariant "${comparison[@]}"
attempt benchmark encoding encoding "${comparison[@]}"
[[ -f $folder/waits.md ]] || attempt keep waits.md "$benchmarks/waits.py" fit score python_frame --sizes=240
if [[ $platform != cpu ]]; then
  attempt experiment --config=cifar10_rai:paper --config.method.name=csi --config.data.classes="${classes[0]}" \
    --config.method.rotation_aware=False
fi
[[ ! -f $folder/table.md ]] || cat "$folder/table.md"
exit $((failures > 0))
