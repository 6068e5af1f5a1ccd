"""DROC's denoising baseline (Sohn et al., 2021): rebuild the clean image, then use a shallow detector on the code.

There is no public code. The Gaussian noise and the small mirrored decoder are ours.
"""

import flax.linen as nn
import jax
from jax import Array

from rotax.methods import droc
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import extend
from rotax.methods.registry import FITTED_SCORE, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, Training, linear
from rotax.networks.lenet import Decoder
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms import colour

NOISE = 0.1


class Autoencoder(nn.Module):
    encoder: nn.Module
    decoder: Decoder

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        outputs = self.encoder(images, training)
        first_map = linear(outputs["features"], 16 * (self.decoder.width << self.decoder.stages), "first_map")
        return outputs | {"rebuilt": self.decoder(first_map, images.shape[1], training)}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    return {"loss": ((outputs["rebuilt"] - labels["clean"]) ** 2).mean()}


def build(settings: MethodSettings) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        jitter_key, grey_key, noise_key = jax.random.split(example.key, 3)
        image = colour.droc_jitter(jitter_key, example.input, settings.augment.jitter)
        noisy = colour.maybe_grey(grey_key, image, settings.augment.grey) + NOISE * jax.random.normal(
            noise_key, image.shape
        )
        return noisy[None], {"clean": example.input[None]}

    decoder = Decoder(max(settings.network.width // 2, 1), settings.network.stages - 1, kernel_size=3)
    network = Autoencoder(build_encoder(settings.network), decoder)
    return droc.with_detector(Phase("denoising", network, views, loss, settings.train), settings)


RECIPES = extend(droc.CONTRASTIVE, cpu={"train.steps": 1150, "train.batch_size": 64})
READS = FITTED_SCORE | always("augment.jitter", "augment.grey", "network.width", "network.stages")

register("denoising", build, RECIPES, READS, takes_detector=True)
