"""Optimisers and learning-rate schedules.

Every optimiser here has a rate of 1, and the step scales its update by `learning_rate(progress)`. That is
PyTorch's order (the rate after the momentum), and it lets runs of any length share one compiled step.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rotax.training.settings import Optimisation

KERNEL_RATE_FACTOR = 50  # A normalised kernel's step, against that of a parameter under Adam.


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


def _muon(train: Optimisation) -> optax.GradientTransformation:
    """Orthogonalised momentum with weight decay for convolution kernels, and Adam for the rest."""
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return optax.contrib.muon(
        1.0,
        beta=train.momentum,
        weight_decay=train.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda tree: jax.tree.map(lambda w: as_matrix if w.ndim == 4 else None, tree),
    )


def _stacked(kernels: list[Array]) -> Array:
    """As matrices [layers, rows, filters], padded with zeros to one size, so that one operation serves every layer."""
    matrices = [kernel.reshape(-1, kernel.shape[-1]) for kernel in kernels]
    rows, filters = np.max([matrix.shape for matrix in matrices], axis=0)
    return jnp.stack([jnp.pad(it, ((0, rows - len(it)), (0, filters - it.shape[1]))) for it in matrices])


def _orthogonalised(matrices: Array) -> Array:
    """Three of Muon's Newton-Schulz iterations, which move each matrix's singular values towards one.

    An iteration multiplies X by a polynomial in its Gram matrix X^T X, and so can run on that small matrix alone.
    """
    grams = matrices.mT @ matrices
    norms = jnp.sqrt(jnp.trace(grams, axis1=1, axis2=2))[:, None, None] + 1e-7
    identity = jnp.eye(matrices.shape[-1])[None]
    grams, factors = grams / norms**2, []
    for _ in range(3):
        factors.append(3.4445 * identity - 4.775 * grams + 2.0315 * grams @ grams)
        grams = factors[-1] @ grams @ factors[-1]
    return matrices @ functools.reduce(jnp.matmul, factors) / norms


def _normalised_muon(train: Optimisation) -> optax.GradientTransformation:
    """Muon as cifar10-airbench has it: kernels keep a norm of sqrt(filters), so a step is a set share of a kernel.

    The pull towards that norm is whole at the peak rate, and fades with the steps that it undoes. The rest
    has AdamW.
    """

    def step(direction: Array, kernel: Array, norm: Array) -> Array:
        filters = kernel.shape[-1]
        direction = direction[: kernel.size // filters, :filters].reshape(kernel.shape)
        return (kernel * filters**0.5 / norm - kernel) / train.learning_rate - KERNEL_RATE_FACTOR * direction

    def steps(momenta: optax.Updates, params: optax.Params | None) -> optax.Updates:
        kernels, structure = jax.tree.flatten(params)
        if not kernels:
            return momenta
        directions = _orthogonalised(_stacked(jax.tree.leaves(momenta)))
        norms = jnp.linalg.norm(_stacked(kernels), axis=(1, 2))
        return jax.tree.unflatten(structure, map(step, directions, kernels, norms))

    for_kernels = optax.chain(optax.trace(train.momentum, nesterov=True), optax.stateless(steps))
    for_the_rest = optax.adamw(1.0, b2=0.99, weight_decay=train.weight_decay)
    return optax.partition(
        {"kernel": for_kernels, "other": for_the_rest},
        lambda params: jax.tree.map(lambda weight: "kernel" if weight.ndim == 4 else "other", params),
    )


def build_optimizer(train: Optimisation) -> optax.GradientTransformation:
    if train.optimizer == "muon":
        return _muon(train)
    if train.optimizer == "normalised_muon":
        return _normalised_muon(train)
    if train.optimizer == "adamw":
        return optax.adamw(1.0, b1=train.momentum, weight_decay=train.weight_decay)
    if train.optimizer == "lars":
        return optax.chain(_trust_ratio(train.weight_decay), optax.sgd(1.0, train.momentum))
    coupled_decay = optax.add_decayed_weights(train.weight_decay)
    if train.optimizer == "adam":
        return optax.chain(coupled_decay, optax.adam(1.0, b1=train.momentum))
    return optax.chain(coupled_decay, optax.sgd(1.0, train.momentum, nesterov=train.optimizer == "nesterov"))


def learning_rate(train: Optimisation, progress: Array) -> Array:
    """A linear warm-up from a tenth of the peak rate, which delays the decay that follows, as in CSI."""
    after = progress - train.warmup
    decays: dict[str, Array | float] = {
        "cosine": 0.5 + 0.5 * jnp.cos(jnp.pi * after),
        "linear": 1 - after / (1 - train.warmup),
        "constant": 1.0,
        "step": 0.1 ** (progress >= 1 / 3),
        "late_step": 0.1 ** (progress >= 5 / 7),
        "three_steps": 0.1 ** (progress >= jnp.array([0.6, 0.75, 0.9])).sum(),
    }
    is_warming, warming = after < 0, 0.1 + 0.9 * progress / max(train.warmup, 1e-9)
    return train.learning_rate * jnp.where(is_warming, warming, decays[train.schedule])
