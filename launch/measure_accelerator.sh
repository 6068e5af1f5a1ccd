#!/usr/bin/env bash
# Measures a GPU or TPU: bfloat16 against float32, the benchmarks, then CIFAR-10 with and without the mask.
#
#   launch/measure_accelerator.sh [--allow-cpu] FOLDER [--config.KEY=VALUE ...]
#
# Stop it whenever you like: FOLDER/table.md holds the finished classes, and the same command carries on.
# BUDGET is fast by default. CLASSES lists names or indices, separated by spaces (default: 0 to 9). PYTHON is the
# interpreter that has rotax. --allow-cpu tries the script without an accelerator, at the cpu budget.
set -euo pipefail

allow_cpu=false
if [[ ${1:-} == --allow-cpu ]]; then
  allow_cpu=true
  shift
fi
if (($# < 1)) || [[ $1 == -* ]]; then
  echo "Usage: launch/measure_accelerator.sh [--allow-cpu] FOLDER [--config.KEY=VALUE ...]" >&2
  exit 2
fi
folder=$1 python=${PYTHON:-python} benchmarks=$(dirname "$0")/../benchmarks
shift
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

# A result takes its name only once it is whole, and is then kept.
keep() {
  local result=$folder/$1
  shift
  "$python" "$@" >"$result.part" || { cat "$result.part" >&2 && return 1; }
  mv "$result.part" "$result"
}

benchmark() {
  [[ -f $folder/$1.json ]] || keep "$1.json" "$benchmarks/$2.py" --json "${@:3}"
  cat "$folder/$1.json"
}

comparison=(--rounds=3)
if [[ $platform == tpu ]] ||
  ! "$python" -c "import torch, transformers; assert '$platform' == 'cpu' or torch.cuda.is_available()" 2>/dev/null; then
  echo "No PyTorch and transformers that can use this $platform: measuring rotax alone." >&2
  comparison+=(--no-pytorch)
fi

mkdir -p "$folder"
benchmark precision precision --network="$checked_network"
benchmark train_step train_step "${comparison[@]}"
benchmark train_step_narrow train_step --network=narrow "${comparison[@]}"
benchmark encoding encoding "${comparison[@]}"
benchmark stage_two stage_two --rounds=1

# Class by class, so that a run cut short leaves pairs to compare.
for class in ${CLASSES:-$(seq 0 9)}; do
  for mask in True False; do
    "$python" -m rotax.main --config="cifar10_rai:$budget" --workdir="$folder/cifar10" "$@" \
      --config.system.platform="$platform" --config.data.classes="$class" --config.method.rotation_aware="$mask" >/dev/null
  done
  keep table.md -m rotax.cli table "$folder/cifar10"
done
cat "$folder/table.md"
