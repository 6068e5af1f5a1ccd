"""The estimator of p(T x): a linear layer on frozen features, trained by matching distributions.

It works on a table [N, K, J, D] of unit features: N images, K transformations, J views of each.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from rotax.config import Config, freeze
from rotax.errors import UserError
from rotax.estimation.mmd import median_squared_distance, mmd_squared
from rotax.estimation.sampling import gumbel_pick, xy_shuffle
from rotax.networks.layers import Outputs, Training, Variables, unit
from rotax.scoring.detectors import whitening
from rotax.training.phase import Example, Examples, Labels, Moment, Phase, Terms

MIN_IMAGES = 8


class Estimator(NamedTuple):
    """s(x) = weights . f(x). A bias would cancel in every softmax."""

    weights: np.ndarray

    def scores(self, table: np.ndarray) -> np.ndarray:
        """[N, K]: the mean score over the views."""
        return table.mean(axis=2, dtype=np.float32) @ self.weights

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        """[N, K]: Equation (2)."""
        return softmax(self.scores(table), axis=1)


def preserving(probabilities: np.ndarray) -> np.ndarray:
    """bool [N, K]: the paper's rule, p(T x) >= p(x). An image is agnostic if any column but the first is true."""
    return probabilities >= probabilities[:, :1]


class Confidence(nn.Module):
    """Whitens features, which leaves the layer linear but well conditioned, and scores them."""

    @nn.compact
    def __call__(self, features: Array, training: Training | None = None) -> Outputs:
        width = features.shape[-1]
        mean = self.variable("constants", "mean", jnp.zeros, width).value
        matrix = self.variable("constants", "whitening", jnp.eye, width).value
        spread = self.variable("constants", "spread", jnp.ones, ()).value
        white = (features - mean[None]) @ matrix
        # MMD is taken at a median squared distance of one, so the loss needs no bandwidth of its own.
        return {
            "scores": white @ self.param("weights", nn.initializers.zeros, (width,)),
            "points": unit(white) / spread,
        }


def _set_constants(variables: Variables, _: Variables, examples: Examples, shrinkage: float) -> Variables:
    table = examples.inputs
    sample = table[:: -(-len(table) // 5000), :, : 1 + 20_000 // table[:, :, 0, 0].size].astype(np.float32)
    mean, matrix = whitening(sample.reshape(-1, sample.shape[-1]), shrinkage)
    reference = np.asarray(unit((sample[:, 0].reshape(-1, len(mean)) - mean) @ matrix))
    spread = np.float32(median_squared_distance(reference) ** 0.5)
    return variables | {"constants": {"mean": mean, "whitening": matrix, "spread": spread}}


def _one_view_of_each(example: Example) -> tuple[Array, Labels]:
    transformations, views, _ = example.input.shape
    chosen = jax.random.randint(example.key, (transformations,), 0, views)
    return example.input[jnp.arange(transformations), chosen], {}


def matching_loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Terms:
    """The first half of the batch fills the pools; the second, untransformed, is the reference."""
    scores, points = outputs["scores"], outputs["points"]
    pools = len(scores) // 2
    shuffle_key, gumbel_key = jax.random.split(moment.key)
    places = xy_shuffle(shuffle_key, pools, scores.shape[1])
    picks = gumbel_pick(gumbel_key, scores[places], temperature)
    picked = (picks[:, :, None] * points[places]).sum(axis=1)
    return {
        "loss": mmd_squared(picked, points[pools:, 0], 1.0),
        "identity_share": (picks * (places[1] == 0)).sum() / pools,
    }


@functools.lru_cache(maxsize=16)
def _phase(train: Config, temperature: float, shrinkage: float) -> Phase:
    loss = functools.partial(matching_loss, temperature=temperature)
    return Phase(
        "stage II", Confidence(), _one_view_of_each, loss, train, functools.partial(_set_constants, shrinkage=shrinkage)
    )


def fit_estimator(table: np.ndarray, stage2: Config, train: Callable[[Phase, Examples], Variables]) -> Estimator:
    if len(table) < MIN_IMAGES:
        raise UserError(f"Stage II needs at least {MIN_IMAGES} images, and has {len(table)}.")
    # A power of two, so that sets of like size share a compilation.
    pools = min(stage2.pools, 1 << (len(table) // 2).bit_length() - 1)
    steps = max(round(stage2.epochs * len(table) / pools), stage2.min_steps)
    settings = {"steps": steps, "batch_size": 2 * pools, "learning_rate": stage2.learning_rate, "snapshots": 1}
    schedule = freeze({f"train.{name}": value for name, value in settings.items()}).train
    variables = train(_phase(schedule, stage2.temperature, stage2.shrinkage), Examples.of(table))
    return Estimator(variables["constants"]["whitening"] @ variables["params"]["weights"])
