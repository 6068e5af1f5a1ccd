"""A small network that is equivariant to quarter turns (Cohen and Welling, 2016).

Every filter is applied in all four orientations, so a map's channels are four blocks, one for each. Turning
the image then only turns each map and cycles its blocks, and one pass gives the outputs for all four
rotations of an image. Maps are [H, W, N, 4 x filters] inside the network, and [N, H, W, 4 x filters] outside
it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.convolution import convolve
from rotax.networks.layers import BatchNorm, Outputs, Training, map_outputs, max_of_quads, pool_globally, to_maps
from rotax.networks.layouts import turn_layout

STEM_SIZE = 4


def patch_whitening() -> np.ndarray:
    """[48, 48]: the inverse square root of a model of the covariance of 4 x 4 colour patches in [-1, 1].

    Neighbouring pixels of a photo are much alike, and so are its colours. A stem that saw them as they are would
    spend a short run on brightness. The model needs no data, and is the same after a quarter turn.
    """
    pixel_variance, correlation, noise_variance = 0.25, 0.9, 0.01
    positions = np.array(list(np.ndindex(STEM_SIZE, STEM_SIZE)))
    distances = np.linalg.norm(positions[:, None] - positions[None], axis=2)
    between_colours = np.where(np.eye(3), 1, correlation)
    variances, axes = np.linalg.eigh(pixel_variance * np.kron(correlation**distances, between_colours))
    return ((axes / np.sqrt(variances + noise_variance)) @ axes.T).astype(np.float32)


class Stem(nn.Module):
    """Pixels [H, W, N, 3] -> [H / 2, W / 2, N, 4 x filters], by filters on whitened patches."""

    filters: int

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        shape = (STEM_SIZE, STEM_SIZE, 3, self.filters)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        whitened = (patch_whitening() @ kernel.reshape(-1, self.filters)).reshape(shape)
        orientations = [jnp.rot90(whitened, quarters) for quarters in range(4)]
        return convolve(pixels, jnp.concatenate(orientations, axis=-1).astype(pixels.dtype), stride=2)


def _filter_turns() -> np.ndarray:
    """[9, 4, 4, 36]: for each tap, block and turn, a one at the upright filter's place that lands there.

    A filter is shaped like a small map, and turns as `turn_layout` turns one.
    """
    places = np.arange(36).reshape(3, 3, 4)
    turned = [np.roll(np.rot90(places, quarters), quarters, axis=-1) for quarters in range(4)]
    return np.eye(36, dtype=np.float32)[np.stack(turned, axis=-1).reshape(9, 4, 4)]


class GroupConv(nn.Module):
    """A 3 x 3 convolution [H, W, N, 4 x C] -> [H, W, N, 4 x filters] that commutes with `turn_layout`."""

    filters: int

    @nn.compact
    def __call__(self, maps: Array) -> Array:
        channels = maps.shape[-1]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, 3, channels, self.filters))
        # One product turns the filters, where slicing and joining them would be twenty small operations.
        by_place = kernel.reshape(36, channels // 4, self.filters)
        orientations = jnp.einsum("tbrp,pcf->tbcrf", _filter_turns(), by_place, precision="highest")
        return convolve(maps, orientations.reshape(3, 3, channels, -1).astype(maps.dtype))


class EquivariantNet(nn.Module):
    """A stem, then stages of (convolution, max pool, `depth` residual layers) that double the channels.

    `width` counts the first stage's channels over all four orientations, and `grid` is the side of its map,
    or 0 for half the image's. `sharing_rotations` sets `in_fours`.
    """

    width: int = 48
    depth: int = 1
    stages: int = 3
    grid: int = 0
    in_fours: bool = False

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        """Images [N, S, S, 3] in [0, 1] -> `features` [N, D], the `map_outputs` and an `earlier_mean`."""

        def activate(maps: Array, name: str) -> Array:
            return nn.hard_swish(BatchNorm(tied_blocks=4, name=f"{name}_norm")(maps, training))

        maps = to_maps(2 * (images.reshape(-1, 4, *images.shape[1:])[:, 0] if self.in_fours else images) - 1, training)
        side = self._input_side(len(maps))
        maps = jax.image.resize(maps, (side, side, *maps.shape[2:]), "linear")
        first_filters = -(-self.width // 4)
        maps = activate(Stem(first_filters, name="stem")(maps), "stem")
        by_stage = []
        for stage in range(self.stages):
            name, filters = f"stage{stage + 1}", first_filters << stage
            if stage:
                maps = activate(max_of_quads(GroupConv(filters, name=name)(maps)), name)
            for layer in range(self.depth):
                layer_name = f"{name}_layer{layer}"
                maps += activate(GroupConv(filters, name=layer_name)(maps), layer_name)
            by_stage.append(maps)

        outputs = {name: self._for_each_image(each) for name, each in map_outputs(by_stage).items()}
        # A turn only cycles a mean's blocks. So the compiler can drop the turned maps where they go unused.
        for name, each in (("features", by_stage[-1]), ("earlier_mean", by_stage[-2:][0])):
            mean = pool_globally(each)
            turns = [jnp.roll(mean, quarters * mean.shape[1] // 4, axis=1) for quarters in range(4)]
            outputs[name] = jnp.hstack(turns).reshape(len(images), -1) if self.in_fours else mean
        return outputs

    def _input_side(self, image_side: int) -> int:
        """A map that is pooled needs an even side, or its edges would not be treated alike."""
        wanted, multiple = 2 * self.grid or image_side, 2**self.stages
        return multiple * -(-wanted // multiple)

    def _for_each_image(self, maps: Array) -> Array:
        return turn_layout(maps, range(4)).reshape(-1, *maps.shape[1:]) if self.in_fours else maps


def sharing_rotations(network: nn.Module) -> nn.Module:
    """The same network, for a batch that holds each image's four rotations in turn.

    An equivariant encoder then runs only the first of every four. Any other has to run them all.
    """
    encoder = getattr(network, "encoder", None)
    return network.clone(encoder=encoder.clone(in_fours=True)) if isinstance(encoder, EquivariantNet) else network
