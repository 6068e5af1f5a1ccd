"""Optimisers and learning-rate schedules.

Every optimiser here has a rate of 1, and the step scales its update by `learning_rate(progress)`. That is PyTorch's
order (the rate after the momentum), and it lets runs of any length share one compiled step.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rotax.config import Config


def _trust_ratio(weight_decay: float) -> optax.GradientTransformation:
    """CSI's LARS, on every tensor: 0.001 |w| / (|g| + wd |w| + 1e-8) times (g + wd w).

    `optax.lars` divides by |g + wd w| and applies the rate before the momentum.
    """

    def adapt(gradient: Array, weight: Array | None) -> Array:
        assert weight is not None
        weight_norm, gradient_norm = jnp.linalg.norm(weight.ravel()), jnp.linalg.norm(gradient.ravel())
        ratio = 0.001 * weight_norm / (gradient_norm + weight_decay * weight_norm + 1e-8)
        return jnp.where((weight_norm > 0) & (gradient_norm > 0), ratio, 1) * (gradient + weight_decay * weight)

    return optax.stateless_with_tree_map(adapt)


def _muon(train: Config) -> optax.GradientTransformation:
    """Orthogonalised momentum for convolution kernels and AdamW for the rest, at updates of a like size."""
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return optax.contrib.muon(
        1.0,
        beta=train.momentum,
        weight_decay=train.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda tree: jax.tree.map(lambda w: as_matrix if w.ndim == 4 else None, tree),
    )


def build_optimizer(train: Config) -> optax.GradientTransformation:
    if train.optimizer == "muon":
        return _muon(train)
    if train.optimizer == "adamw":
        return optax.adamw(1.0, b1=train.momentum, weight_decay=train.weight_decay)
    if train.optimizer == "lars":
        return optax.chain(_trust_ratio(train.weight_decay), optax.sgd(1.0, train.momentum))
    coupled_decay = optax.add_decayed_weights(train.weight_decay)
    if train.optimizer == "adam":
        return optax.chain(coupled_decay, optax.adam(1.0, b1=train.momentum))
    return optax.chain(coupled_decay, optax.sgd(1.0, train.momentum, nesterov=train.optimizer == "nesterov"))


def learning_rate(train: Config, progress: Array) -> Array:
    """A linear warm-up from a tenth of the peak rate, then the decay. As in CSI, the warm-up delays the cosine."""
    after = progress - train.warmup
    decay = {
        "cosine": 0.5 + 0.5 * jnp.cos(jnp.pi * after),
        "linear": 1 - after / (1 - train.warmup),
        "constant": 1.0,
        "step": 0.1 ** (progress >= 1 / 3),
        "late_step": 0.1 ** (progress >= 5 / 7),
        "three_steps": 0.1 ** (progress >= jnp.array([0.6, 0.75, 0.9])).sum(),
    }[train.schedule]
    return train.learning_rate * jnp.where(after < 0, 0.1 + 0.9 * progress / max(train.warmup, 1e-9), decay)
