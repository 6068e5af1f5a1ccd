"""Stage II: a linear layer on frozen features estimates p(T x), and is trained by matching distributions.

The encoder is frozen, so each view is encoded once, into a table [N, K, J, D] of unit features: N images,
K transformations, and J views of each.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from rotax.images.reading import resized_blocks
from rotax.networks.layers import Outputs, Training, Variables, unit
from rotax.plan import StageTwoSettings
from rotax.scoring.detectors import whitening
from rotax.system.chunks import join_blocks
from rotax.system.digests import fingerprint
from rotax.system.progress import warn
from rotax.training import loop
from rotax.training.journal import Journal
from rotax.training.phase import Example, Examples, Labels, Metrics, Moment, Phase
from rotax.training.settings import Optimisation
from rotax.transforms.negatives import NEGATIVES
from rotax.transforms.sets import Transformations
from rotax.two_sides.encoders import Encoder, halves
from rotax.two_sides.mask import Estimate
from rotax.two_sides.mmd import median_squared_distance, mmd_squared
from rotax.two_sides.sampling import gumbel_pick, xy_shuffle
from rotax.workdir.identity import Identity, of_stage_two
from rotax.workdir.stage_store import Arrays, StageStore

# The whitening is fitted to a sample of the table, of about this size.
WHITENING_IMAGES, WHITENING_VECTORS = 5000, 20_000
MOST_TABLE_BYTES = 4 * 10**9  # Every device holds the table, and so does the host.


class Estimator(NamedTuple):
    """s(x) = weights . f(x). A bias would cancel in every softmax."""

    weights: np.ndarray

    def scores(self, table: np.ndarray) -> np.ndarray:
        """[N, K]: the mean score over the views."""
        return table.mean(axis=2, dtype=np.float32) @ self.weights

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        """[N, K]: Equation (2)."""
        return softmax(self.scores(table), axis=1)


def table_bytes(rows: int, views: int, width: int) -> int:
    """For N x K `rows`."""
    return rows * max(views, 1) * width * np.dtype(np.float16).itemsize


def views_that_fit(views: int, rows: int, width: int) -> int:
    """The limit is the same on every machine, so that the estimate is too."""
    return min(views, max(MOST_TABLE_BYTES // table_bytes(rows, 1, width), 1))


def _with_views_that_fit(encoder: Encoder, rows: int, width: int, store: StageStore) -> Encoder:
    settings = encoder.estimation.stage_two
    views = views_that_fit(settings.views, rows, width)
    if views == settings.views:
        return encoder
    store.lowered.setdefault("stage2.views", views)
    gigabytes = MOST_TABLE_BYTES / 1e9
    warn(f"Stage II takes {views} views and not {settings.views}, to keep its table to {gigabytes:g} GB.")
    estimation = dataclasses.replace(encoder.estimation, stage_two=dataclasses.replace(settings, views=views))
    return dataclasses.replace(encoder, estimation=estimation)


class Confidence(nn.Module):
    """Scores whitened features. Whitening leaves the layer linear, but well conditioned."""

    @nn.compact
    def __call__(self, white: Array, training: Training | None = None) -> Outputs:
        width = white.shape[-1]
        # The table is whitened before training. A checkpoint keeps that map, and so is a whole estimator.
        self.variable("constants", "mean", jnp.zeros, width)
        self.variable("constants", "whitening", jnp.eye, width)
        spread = self.variable("constants", "spread", jnp.ones, ()).value
        # MMD is taken at a median squared distance of one, so the loss needs no bandwidth of its own.
        return {
            "scores": white @ self.param("weights", nn.initializers.zeros, (width,)),
            "points": unit(white) / spread,
        }


def _constants(table: np.ndarray, settings: StageTwoSettings) -> Arrays:
    images, transformations, _views, width = table.shape
    image_step = math.ceil(images / WHITENING_IMAGES)
    views_kept = 1 + WHITENING_VECTORS // (images * transformations)
    sample = table[::image_step, :, :views_kept].astype(np.float32)
    if settings.whiten:
        mean, matrix = whitening(sample.reshape(-1, width), settings.shrinkage)
    else:
        mean, matrix = np.zeros(width, np.float32), np.eye(width, dtype=np.float32)
    untransformed = sample[:, 0].reshape(-1, width)
    points = np.asarray(unit((untransformed - mean) @ matrix))
    spread = np.asarray(median_squared_distance(points) ** 0.5, np.float32)
    return {"mean": mean, "whitening": matrix, "spread": spread}


def _whitened(table: np.ndarray, constants: Arrays) -> np.ndarray:
    """In blocks, since a whole table in float32 may not fit."""
    vectors = table.reshape(-1, table.shape[-1])
    blocks = np.array_split(vectors, math.ceil(len(vectors) / WHITENING_VECTORS))
    white = (((block - constants["mean"]) @ constants["whitening"]).astype(table.dtype) for block in blocks)
    return join_blocks(white, len(vectors)).reshape(table.shape)


def _one_view_of_each(example: Example) -> tuple[Array, Labels]:
    transformations, views, _ = example.input.shape
    chosen = jax.random.randint(example.key, (transformations,), 0, views)
    return example.input[jnp.arange(transformations), chosen], {}


def matching_loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    """Equation (1): the MMD between one pick from each pool and untransformed images.

    The first half of the batch fills the pools, and the second half is the reference.
    """
    scores, points = outputs["scores"], outputs["points"]
    pools, transformations = len(scores) // 2, scores.shape[1]
    shuffle_key, gumbel_key = jax.random.split(moment.key)
    image, transformation = xy_shuffle(shuffle_key, pools, transformations)
    picks = gumbel_pick(gumbel_key, scores[image, transformation], temperature)
    picked = jnp.einsum("pk,pkd->pd", picks, points[image, transformation])
    return {
        "loss": mmd_squared(picked, points[pools:, 0], 1.0),
        "identity_share": (picks * (transformation == 0)).sum() / pools,
    }


@functools.lru_cache(maxsize=16)
def matching_phase(settings: StageTwoSettings, pools: int, steps: int) -> Phase:
    optimisation = Optimisation(
        epochs=0,
        steps=steps,
        batch_size=2 * pools,
        optimizer="sgd",
        learning_rate=settings.learning_rate,
        schedule="cosine",
        warmup=0.0,
        momentum=0.9,
        weight_decay=0.0,
        snapshots=1,
    )
    loss = functools.partial(matching_loss, temperature=settings.temperature)
    return Phase("stage II", Confidence(), _one_view_of_each, loss, optimisation, lambda new, given, _: new | given)


def fit_estimator(table: np.ndarray, settings: StageTwoSettings, train: Callable[..., Variables]) -> Estimator:
    """`train` is `loop.train`, with its seed, system and journal given."""
    images = len(table)
    # A small set's pools are a power of two, so that sets of like size share a compilation.
    most_pools = 2 ** math.floor(math.log2(images // 2))
    pools = min(settings.pools, most_pools)
    steps = max(round(settings.epochs * images / pools), settings.min_steps)
    constants = _constants(table, settings)
    examples = Examples.of(_whitened(table, constants))
    variables = train(matching_phase(settings, pools, steps), examples, previous={"constants": constants})
    return Estimator(variables["constants"]["whitening"] @ variables["params"]["weights"])


def _estimate_for(
    judged: np.ndarray, encoder: Encoder, transformations: Transformations, images: np.ndarray, store: StageStore
) -> Estimate:
    """Fits the estimator to `images`, and gives its estimate for the `judged` ones, which may be the same."""
    count, width = len(transformations.names), encoder.width(images)
    encoder = _with_views_that_fit(encoder, len(images) * count, width, store)
    settings = encoder.estimation.stage_two
    # A negative is drawn from its image's pixels, so it has to be made at the size at which it trains.
    side = images.shape[1] if transformations is NEGATIVES else encoder.image_size

    def tables(images: np.ndarray, description: str) -> Iterator[np.ndarray]:
        # A block's table is held twice while its columns are joined.
        held = 2 * table_bytes(count, settings.views, width)
        blocks = resized_blocks(images, side, description, held)
        return (encoder.table(transformations, block) for block in blocks)

    def probabilities(estimator: Estimator, others: np.ndarray) -> np.ndarray:
        blocks = tables(others, "Estimating transformations")
        return join_blocks(map(estimator.probabilities, blocks), len(others))

    def fit(journal: Journal) -> Arrays:
        table = join_blocks(tables(images, "Encoding for stage II"), len(images))
        train = functools.partial(loop.train, seed=store.seed, system=store.system, journal=journal)
        fitted = fit_estimator(table, settings, train)
        found = fitted.probabilities(table) if judged is images else probabilities(fitted, judged)
        return {"weights": fitted.weights, "probabilities": found}

    inputs = [encoder.identity, fingerprint(images), fingerprint(judged), transformations.names]
    identity = Identity(of_stage_two, encoder.estimation.settings, inputs)
    like = {"weights": np.zeros(width, np.float32), "probabilities": np.zeros((len(judged), count), np.float32)}
    with store.stage("stage II", identity) as journal:
        arrays = store.remembered(functools.partial(fit, journal), like)

    def estimate_of(others: np.ndarray) -> Estimate:
        return Estimate.by_the_rule(probabilities(Estimator(arrays["weights"]), others))

    return dataclasses.replace(Estimate.by_the_rule(arrays["probabilities"]), of_others=estimate_of)


def estimate(encoder: Encoder, transformations: Transformations, images: np.ndarray, store: StageStore) -> Estimate:
    """Fits the estimator to the normal uint8 images [N, S, S, 3], and gives its estimate for them.

    Both stages would learn a small set by heart, and then call no image agnostic. So where stage I trained on
    halves, each half is judged by the encoder and the estimator of the other.
    """
    parts = halves(images)
    if not (encoder.of_second_half and parts):
        return _estimate_for(images, encoder, transformations, images, store)
    first, second = (images[rows] for rows in parts)
    of_second = _estimate_for(second, encoder, transformations, first, store)
    of_first = _estimate_for(first, encoder.of_second_half, transformations, second, store)
    in_halves = np.concatenate([of_first.probabilities, of_second.probabilities])
    in_order = in_halves[np.argsort(np.concatenate(parts))]
    return dataclasses.replace(Estimate.by_the_rule(in_order), of_others=of_second.of_others)
