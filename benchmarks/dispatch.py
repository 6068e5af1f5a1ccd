"""Times the training loop on a network so small that starting its steps is all the work.

    python benchmarks/dispatch.py

It imports nothing that release 0.1.0 lacks, so it times that one if its folder is on PYTHONPATH.
"""

import json
import statistics
import time

import flax.linen as nn
import numpy as np
from jax import Array

from rotax.config.planning import make_plan
from rotax.networks.layers import Outputs, Training
from rotax.training.journal import Journal
from rotax.training.loop import train
from rotax.training.phase import Examples, Metrics, Phase

STEPS, BATCH_SIZE, ROUNDS = 5000, 32, 3


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, inputs: Array, training: Training | None = None) -> Outputs:
        return {"prediction": nn.Dense(1)(nn.relu(nn.Dense(16)(inputs)))}


def loss(outputs: Outputs, *_: object) -> Metrics:
    return {"loss": ((outputs["prediction"] - 1) ** 2).mean()}


def main() -> None:
    settings = {"train.steps": STEPS, "train.batch_size": BATCH_SIZE, "train.optimizer": "adam"}
    plan = make_plan({"method.name": "rot", "train.learning_rate": 1e-3, "system.precision": "float32"}, settings)
    phase = Phase("dispatch", Perceptron(), lambda example: (example.input, {}), loss, plan.method.train)
    examples = Examples.of(np.random.default_rng(0).standard_normal((5000, 1, 8), np.float32))

    def steps_per_second() -> float:
        started = time.perf_counter()
        train(phase, examples, 0, plan.system, Journal(None, {}), quiet=True)
        return STEPS / (time.perf_counter() - started)

    steps_per_second()  # The first run compiles.
    speeds = [steps_per_second() for _ in range(ROUNDS)]
    print(json.dumps({"steps_per_second": round(statistics.median(speeds)), "rounds": list(map(round, speeds))}))


if __name__ == "__main__":
    main()
