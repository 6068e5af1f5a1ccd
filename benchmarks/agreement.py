"""Whether rotax and the PyTorch version compute the same step from equal weights and views."""

import jax
import numpy as np
import optax
import pytorch_csi
import rotax_csi
import torch
from jax import Array
from pytorch_networks import from_flax
from timing import relative_error

from rotax.methods.registry import build_method
from rotax.methods.settings import MethodSettings
from rotax.networks.layers import Training, Variables, run_on_views
from rotax.training.optimizers import build_optimizer
from rotax.training.phase import Examples, Moment
from rotax.training.step import State, views_of

IMAGES = 4
UPDATES = 2  # From one gradient. The second brings in the momentum.
# Rounding moves a few activations across a ReLU's kink, which changes a gradient far more than it does the loss.
TOLERANCES = {"loss_error": 1e-4, "gradient_error": 3e-2, "update_error": 3e-2}


def _rotax_step(settings: MethodSettings, state: State) -> tuple[Array, Array, Variables, Variables]:
    """The views, the loss, the gradients and the updated weights."""
    phase, key = build_method(settings).phases[0], jax.random.key(0)
    views, labels = views_of(phase, Examples.of(rotax_csi.generated_images(IMAGES)), jax.random.split(key, IMAGES), key)
    training = Training(jax.random.split(key, IMAGES * rotax_csi.VIEWS))

    def objective(params: Variables) -> Array:
        outputs, _ = run_on_views(phase.network, state.variables | {"params": params}, views, training)
        return phase.loss(outputs, labels, Moment(0.0, key))["loss"]

    params, optimizer = state.variables["params"], state.optimizer
    loss, gradients = jax.value_and_grad(objective)(params)
    for _ in range(UPDATES):
        updates, optimizer = build_optimizer(phase.train).update(gradients, optimizer, params)
        params = optax.apply_updates(params, updates)
    return views, loss, gradients, params


def errors(settings: MethodSettings) -> dict[str, float]:
    """rotax's relative errors in float32, against PyTorch on the CPU."""
    state = rotax_csi.fresh_state(settings)
    with jax.default_matmul_precision("highest"):
        views, loss, gradients, updated = jax.device_get(jax.jit(_rotax_step, static_argnums=0)(settings, state))

    model, start = pytorch_csi.CSI(settings), from_flax(*state.variables.values())
    model.load_state_dict(start)
    weights = dict(model.named_parameters())
    views = views[:, ::4] if settings.augment.before_rotation else views
    their_loss = model(torch.tensor(views).flatten(0, 1).permute(0, 3, 1, 2))
    their_gradients = dict(zip(weights, torch.autograd.grad(their_loss, list(weights.values())), strict=True))
    optimizer = pytorch_csi.LARS(weights.values(), settings.train)
    for _ in range(UPDATES):
        optimizer.step(list(their_gradients.values()), 1.0)

    def vector(tensors: dict[str, torch.Tensor]) -> np.ndarray:
        return torch.cat([tensors[name].detach().ravel() for name in weights]).numpy()

    return {
        "loss_error": relative_error(loss, their_loss.item()),
        "gradient_error": relative_error(vector(from_flax(gradients)), vector(their_gradients)),
        "update_error": relative_error(vector(from_flax(updated)) - vector(start), vector(weights) - vector(start)),
    }
