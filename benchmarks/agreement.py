"""Whether rotax and the PyTorch version compute the same step from equal weights and views."""

import jax
import numpy as np
import optax
import rotax_step
import torch
from jax import Array
from pytorch_networks import from_flax
from pytorch_step import twin_of
from timing import relative_error

from rotax.methods.method import MethodSettings
from rotax.methods.registry import build_method
from rotax.networks.layers import Variables
from rotax.training.optimizers import build_optimizer
from rotax.training.step import State, batch_metrics, batch_of

IMAGES = 4
UPDATES = 2  # From one gradient. The second brings in the momentum.
# Rounding moves a few activations across a ReLU's kink, which changes a gradient far more than it does the loss.
TOLERANCES = {"loss_error": 1e-4, "gradient_error": 3e-2, "update_error": 3e-2}


def _rotax_step(settings: MethodSettings, state: State) -> tuple[dict[str, Array], Array, Variables, Variables]:
    """The views and their labels, the loss, the gradients and the updated weights."""
    phase, rows = build_method(settings).phases[0], rotax_step.examples_for(settings, IMAGES)
    keys = jax.random.split(jax.random.key(0), 4)
    views, labels, crops, _ = batch_of(phase, rows, keys)
    images = {"views": views} | ({} if crops is None else {"crops": crops})
    # PyTorch's equivariant network takes only the first of every four rotations.
    images = {name: it[:, :: 4 if phase.in_fours else 1].reshape(-1, *it.shape[2:]) for name, it in images.items()}

    def objective(params: Variables) -> Array:
        return batch_metrics(phase, state.variables | {"params": params}, rows, keys, 0.0)[0]["loss"]

    params, optimizer = state.variables["params"], state.optimizer
    loss, gradients = jax.value_and_grad(objective)(params)
    for _ in range(UPDATES):
        updates, optimizer = build_optimizer(phase.train).update(gradients, optimizer, params)
        params = optax.apply_updates(params, optax.tree.scale(phase.train.learning_rate, updates))
    return labels | {name: it.transpose(0, 3, 1, 2) for name, it in images.items()}, loss, gradients, params


def errors(settings: MethodSettings) -> dict[str, float]:
    """rotax's relative errors in float32, against PyTorch on the CPU."""
    state = rotax_step.fresh_state(settings)
    with jax.default_matmul_precision("highest"):
        batch, loss, gradients, updated = jax.device_get(jax.jit(_rotax_step, static_argnums=0)(settings, state))

    model, start = twin_of(settings), from_flax(*state.variables.values())
    model.load_state_dict(start)
    weights = dict(model.named_parameters())
    their_loss = model(
        {name: torch.tensor(it.astype(int) if it.dtype == np.int32 else it) for name, it in batch.items()}
    )
    their_gradients = dict(zip(weights, torch.autograd.grad(their_loss, list(weights.values())), strict=True))
    optimizer = model.optimizer()
    for _ in range(UPDATES):
        optimizer.step(list(their_gradients.values()), settings.train.learning_rate)

    def vector(tensors: dict[str, torch.Tensor]) -> np.ndarray:
        return torch.cat([tensors[name].detach().ravel() for name in weights]).numpy()

    return {
        "loss_error": relative_error(loss, their_loss.item()),
        "gradient_error": relative_error(vector(from_flax(gradients)), vector(their_gradients)),
        "update_error": relative_error(vector(from_flax(updated)) - vector(start), vector(weights) - vector(start)),
    }
