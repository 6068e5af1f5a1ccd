"""SimCLR (Chen et al., 2020) with CSI's augmentations and score. It is also stage I."""

import functools

import jax
from jax import Array

from rotax.methods.losses import paired_contrast
from rotax.methods.method import Learning, Method, MethodSettings
from rotax.methods.recipes import COARSE, Recipes
from rotax.methods.registry import CONTRAST, FITTED_SCORE, TEST_VIEWS, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, unit
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.views import Augmentation, csi_views, ensemble_views, flipped_copies


def norm_score(fitted: Fitted, features: Features) -> Array:
    """The nearest cosine times the projection's norm."""
    return nearest(features["projection"], fitted["bank"])


def views(example: Example, augment: Augmentation) -> tuple[Array, Labels]:
    """Two random views [2, S, S, 3]."""
    flip_key, view_key = jax.random.split(example.key)
    copies, _ = flipped_copies(flip_key, example.input, augment)
    return csi_views(view_key, copies, example.batch_key, augment), {}


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    return {"loss": paired_contrast(outputs["projection"], temperature)}


def contrastive_phase(settings: Learning) -> Phase:
    network = with_heads(build_encoder(settings.network), projection=Head(128, settings.network.head_layers))
    own_views = functools.partial(views, augment=settings.augment)
    own_loss = functools.partial(loss, temperature=settings.loss.temperature)
    return Phase("simclr", network, own_views, own_loss, settings.train)


def build(settings: MethodSettings) -> Method:
    def test_views(key: Array, image: Array) -> Array:
        count, area = settings.score.views, settings.score.crop_area
        return ensemble_views(key, image[None], count, area, settings.augment)[0]

    def features(outputs: Outputs) -> Features:
        projection, encoded = outputs["projection"], outputs["features"]
        return {"projection": projection.mean(axis=1), "features": encoded.mean(axis=1, keepdims=True)}

    own = Scorer(norm_score, lambda features: {"bank": unit(features["projection"])})
    scorer = own if settings.score.detector == "own" else feature_scorer(settings.score, "knn")
    phase = contrastive_phase(settings)
    return Method((phase,), Extractor(phase.network, test_views, features), scorer)


# CSI's optimiser.
LARS = {
    "train.epochs": 1000,
    "train.optimizer": "lars",
    "train.learning_rate": 1.0,
    "train.warmup": 0.01,
    "train.weight_decay": 1e-6,
}
RECIPES: Recipes = {
    "paper": LARS | {"train.batch_size": 512},
    "paper/tiny_imagenet": {"network.stem": "imagenet", "network.initialiser": "he_fan_out", "train.epochs": 200},
    "fast": {"train.epochs": 100, "train.batch_size": 256},
    "fast/tiny_imagenet": {"train.epochs": 20},
    "cpu": COARSE | {"train.steps": 400, "train.batch_size": 64, "train.temperature": 0.2},
    "cpu/digits": {"train.steps": 60, "train.batch_size": 32},
}
READS = CONTRAST | TEST_VIEWS | FITTED_SCORE

register("simclr", build, RECIPES, READS, takes_detector=True)
