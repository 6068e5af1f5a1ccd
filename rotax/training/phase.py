"""What a method tells the loop: a phase of training, as pure functions."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import flax.linen as nn
import numpy as np
from jax import Array

from rotax.networks.layers import Outputs, Variables
from rotax.training.settings import Optimisation

Labels = dict[str, Array]
Metrics = dict[str, Array]  # Scalars to log. The one named "loss" is minimised.


class Examples(NamedTuple):
    """A training set, one row for each example."""

    inputs: np.ndarray  # uint8 images [N, S, S, 3], or features.
    preserving: np.ndarray  # bool [N, K]: which transformations, such as rotations, leave the image normal.
    labels: np.ndarray  # int [N], for supervised phases.
    negatives: np.ndarray | None = None  # uint8 [N, M, S, S, 3]: changed copies of each image, made beforehand.
    counts_as_negative: np.ndarray | None = None  # bool [N, M]: which of those copies are anomalies.
    probabilities: np.ndarray | None = None  # float [N, K]: stage II's p(T x), from which the mask follows.

    @classmethod
    def of(cls, inputs: np.ndarray, preserving: np.ndarray | None = None, labels: np.ndarray | None = None) -> Self:
        """By default only the identity preserves an image, as the baselines assume."""
        identity_only = np.tile(np.arange(4) == 0, (len(inputs), 1))
        labels = np.zeros(len(inputs)) if labels is None else labels
        preserving = identity_only if preserving is None else preserving
        return cls(inputs, preserving, labels.astype(np.int32))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self if column is not None)


class Example(NamedTuple):
    """One row of `Examples` inside a step. `input` is float [S, S, 3], in [0, 1], and the others have no N."""

    input: Array
    preserving: Array
    label: Array
    key: Array
    batch_key: Array  # For draws that the whole batch shares.
    negatives: Array | None = None  # Still uint8, so that a view converts only the one that it picks.
    counts_as_negative: Array | None = None
    probabilities: Array | None = None


class Moment(NamedTuple):
    progress: Array  # From 0 at the first step towards 1.
    key: Array


Loss = Callable[[Outputs, Labels, Moment], Metrics]


@dataclasses.dataclass(frozen=True, eq=False)
class Phase:
    """Phases of one name, with equal settings, data and seed, are the same training and are stored once.

    `views` turns an example into network inputs [V, ...] and labels. `loss` gets the outputs [B, V, ...] and
    labels [B, ...] of the whole batch, whatever the number of devices. `start` may change the freshly
    initialised variables, given the previous phase's and the training set. `in_fours` promises that every
    four views are the rotations of one image, which an equivariant network then runs once.

    `crops` turns the same example, with the same key, into small views [V, S / 2, S / 2, 3]. They go through the
    network in a pass of their own, which leaves the running batch statistics alone. `loss` finds their outputs
    under `outputs["crops"]`.
    """

    name: str
    network: nn.Module
    views: Callable[[Example], tuple[Array, Labels]]
    loss: Loss
    train: Optimisation
    start: Callable[[Variables, Variables, Examples], Variables] | None = None
    in_fours: bool = False
    crops: Callable[[Example], Array] | None = None
