"""DROC's denoising baseline (Sohn et al., 2021): rebuild the clean image, then use a shallow detector on the code."""

import flax.linen as nn
import jax
from jax import Array

from rotax.config import Config
from rotax.methods import droc
from rotax.methods.method import Method, extend
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, Training, linear
from rotax.networks.lenet import Decoder
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms import colour

RECIPES = extend(droc.CONTRASTIVE_RECIPES, cpu={"train.steps": 200, "train.batch_size": 64})
NOISE = 0.1


class Autoencoder(nn.Module):
    encoder: nn.Module
    decoder: Decoder

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        outputs = self.encoder(images, training)
        first_map = linear(outputs["features"], 16 * (self.decoder.width << self.decoder.stages), "first_map")
        return outputs | {"rebuilt": self.decoder(first_map, images.shape[1], training)}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Terms:
    return {"loss": ((outputs["rebuilt"] - labels["clean"]) ** 2).mean()}


def build(config: Config) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        jitter_key, grey_key, noise_key = jax.random.split(example.key, 3)
        image = colour.droc_jitter(jitter_key, example.input, config.augment.jitter)
        noisy = colour.maybe_grey(grey_key, image, config.augment.grey) + NOISE * jax.random.normal(
            noise_key, image.shape
        )
        return noisy[None], {"clean": example.input[None]}

    decoder = Decoder(max(config.network.width // 2, 1), config.network.stages - 1, kernel_size=3)
    network = Autoencoder(build_encoder(config.network), decoder)
    return droc.with_detector(Phase("denoising", network, views, loss, config.train), config)
