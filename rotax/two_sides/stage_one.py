"""Stage I: an encoder of the normal images. The paper's is SimCLR, to which the short budgets add a rotation head."""

import functools

import jax.numpy as jnp
import numpy as np

from rotax.errors import UserError
from rotax.methods import rotated_views, simclr, supervised
from rotax.methods.losses import paired_contrast
from rotax.methods.settings import Learning
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.networks.weights import pretrained_identity, pretrained_variables
from rotax.plan import Estimation, Plan
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples, Labels, Metrics, Moment, Phase
from rotax.two_sides.encoders import NetworkEncoder
from rotax.workdir.stage_store import StageStore


def loss(
    outputs: Outputs, labels: Labels, moment: Moment, temperature: float, weights: rotated_views.LossWeights
) -> Metrics:
    """SimCLR's loss on the two upright views of each image, and the cross-entropy of the rotation on all eight."""
    contrast = paired_contrast(outputs["projection"][:, ::4], temperature)
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, weights)


@functools.lru_cache(maxsize=8)
def self_supervised_phase(settings: Learning) -> Phase:
    """Cached, so that classes and seeds share a compilation."""
    if not settings.loss.rotation_weight:
        return simclr.contrastive_phase(settings)
    projection = Head(128, settings.network.head_layers)
    network = with_heads(build_encoder(settings.network), projection=projection, rotation=Head(4))
    weights = rotated_views.LossWeights(settings.loss.contrast_weight, settings.loss.rotation_weight)
    objective = functools.partial(loss, temperature=settings.loss.temperature, weights=weights)
    return rotated_views.on_rotated_pairs("simclr_rotation", network, objective, settings)


def pretrained_encoder(estimation: Estimation, seed: int, most_devices: int = 0) -> NetworkEncoder:
    """A stage I that others trained, on outside data."""
    network = estimation.stage_one.network
    module, variables = build_encoder(network), pretrained_variables(network)
    identity = pretrained_identity(network)
    return NetworkEncoder(estimation, network.image_size, identity, module, variables, seed, most_devices)


def _identity(estimation: Estimation, examples: Examples) -> list[object]:
    return [estimation.stage_one_identity, fingerprint(*examples)]


def has_begun(plan: Plan, images: np.ndarray, store: StageStore) -> bool:
    """Whether the store holds the plan's self-supervised stage I of these images."""
    assert plan.estimation
    phase = self_supervised_phase(plan.estimation.stage_one)
    return store.holds(phase.name, _identity(plan.estimation, Examples.of(images)))


def pretrain(
    estimation: Estimation, images: np.ndarray, store: StageStore, labelled: Examples | None = None
) -> NetworkEncoder:
    """Trains on the normal uint8 images [N, S, S, 3], or on the `labelled` ones if stage I is supervised."""
    if estimation.pretraining == "pretrained":
        return pretrained_encoder(estimation, store.seed, store.system.devices)
    if estimation.pretraining == "simclr":
        phase, examples = self_supervised_phase(estimation.stage_one), Examples.of(images)
    elif labelled is None:
        raise UserError("A supervised stage I needs a data set with class labels.")
    else:
        phase, examples = supervised.classifier(estimation.stage_one, int(labelled.labels.max()) + 1), labelled
    identity = _identity(estimation, examples)
    variables = store.train([phase], examples, identity, "stage I")
    side, named = images.shape[1], [phase.name, identity]
    return NetworkEncoder(estimation, side, named, phase.network, variables, store.seed, store.system.devices)
