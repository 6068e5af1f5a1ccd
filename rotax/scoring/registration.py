"""Undoing a small move of the camera, where the good parts share one layout. It is in no paper.

A frame's edges are correlated with those of the good parts, at every small shift and tilt. The frame is then
resampled in the best pose, before the encoder sees it. A part that lies further out than that stays out of place.

With the frame aligned, a patch should look like those near its own place, or a missing component would pass as
background. So each patch's vector is lengthened by a few numbers for its place, and the bank needs to know no more.

A pose is (down, right, degrees), with the shifts as shares of the side. Points are (row, column), from -0.5 to 0.5.
The `aspect` is the width over the height of the frame that was stretched to the square, where a tilt also shears.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from numpy.lib.stride_tricks import sliding_window_view

from rotax.scoring.patch_maps import grid_patches

SIDE = 64  # Of the thumbnails that are compared.
REACH = 6  # The largest shift, in their pixels.
TILTS = np.arange(-10, 11, 2)
NEAR = np.array([2.5 / SIDE, 2.5 / SIDE, 21], np.float32)  # Two poses within this are on one peak.
FINE, COARSE = 0.8, 2.0  # The deviations, in their pixels, of the two blurs whose difference shows edges.
CLEAR_EDGE = 4.0  # In grey levels. Stronger edges count no more, so that a glaring defect cannot drag the pose.
SHARPNESS = 20.0  # Of the softmax over poses. It is soft enough to find a pose between two that are tried.
ROUNDS = 3
LEAST_AGREEMENT = 0.6  # The correlation of a typical image's edges with the others', where they share a layout.
FEWEST_FOR_MEDIAN = 8  # Fewer images must all agree, since three of four loose parts can lie alike by chance.
MOST_RIVAL = 0.85  # Of the correlation at another shift, over that in place.
MOST_UNSEEN = 0.15  # The share of a patch's side that may lie outside the frame, if the patch is to count.
PLACE_WEIGHT, PLACE_RADIANS = 0.5, 1.5 * np.pi  # Of those numbers, and their phase across the image.
OVERHANG = 1.5  # A move counts so many times there, since the seam disturbs the patches beside it too.
CUBIC = -0.75  # The parameter of Keys's kernel, as in ONNX's GridSample.

Arrays = Mapping[str, Any]
Aspect = Array | float


def poses_at(tilts: np.ndarray) -> np.ndarray:
    """[P, 3]: all that are tried."""
    shifts = np.arange(-REACH, REACH + 1) / SIDE
    return np.stack(np.meshgrid(shifts, shifts, tilts, indexing="ij"), axis=-1).reshape(-1, 3).astype(np.float32)


@functools.cache
def blur_matrix(side: int, deviation: float) -> np.ndarray:
    """[SIDE, side]: it shrinks one axis of an image to the thumbnail's, with a Gaussian."""
    offsets = (np.arange(side) + 0.5) * SIDE / side - (np.arange(SIDE)[:, None] + 0.5)
    weights = np.exp(-0.5 * (offsets / (deviation * max(1, SIDE / side))) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def edges(image: Array) -> Array:
    """[S, S, 3] in grey levels -> [SIDE, SIDE] between -1 and 1."""
    grey = image.astype(jnp.float32).mean(axis=-1)
    fine, coarse = (blur_matrix(len(image), deviation) for deviation in (FINE, COARSE))
    return jnp.tanh((fine @ grey @ fine.T - coarse @ grey @ coarse.T) / CLEAR_EDGE)


def centres(side: int) -> Array:
    """[2, side, side]: the point at the centre of each pixel, or patch."""
    return (jnp.indices((side, side), jnp.float32) + 0.5) / side - 0.5


def turned(points: Array, degrees: Array, aspect: Aspect = 1.0) -> Array:
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    return jnp.stack([cos * points[0] - sin * aspect * points[1], sin / aspect * points[0] + cos * points[1]])


def in_frame(pose: Array, side: int, aspect: Aspect) -> Array:
    """[2, side, side]: where each pixel of the usual view lies in a frame of that pose."""
    return turned(centres(side), pose[2], aspect) + pose[:2, None, None]


def sampled(plane: Array, points: Array) -> Array:
    """[S, S] at `points` [2, ...], bilinearly. The border is repeated."""
    return map_coordinates(plane, list((points + 0.5) * len(plane) - 0.5), 1, mode="nearest")


def in_view(layout: Arrays, pose: Array, grid: int) -> Array:
    """[2, grid, grid]: where each patch of a frame of that pose lies in the usual view."""
    return turned(centres(grid) - pose[:2, None, None], -pose[2], layout["aspect"])


def is_seen(layout: Arrays, pose: Array, grid: int) -> Array:
    """bool [grid, grid]: the patches of the usual view that a frame of that pose shows."""
    return jnp.abs(in_frame(OVERHANG * pose, grid, layout["aspect"])).max(axis=0) <= 0.5 - (0.5 - MOST_UNSEEN) / grid


def places(layout: Arrays, grid: int) -> Array:
    """[grid, grid, 4], whose inner product falls with the square of the distance between two patches."""
    phases = PLACE_RADIANS * centres(grid).transpose(1, 2, 0)
    return PLACE_WEIGHT * jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=-1)


def _cubic_weight(distance: Array) -> Array:
    near = ((CUBIC + 2) * distance - (CUBIC + 3)) * distance**2 + 1
    far = CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    return jnp.where(distance <= 1, near, far)


def sampled_sharply(image: Array, points: Array) -> Array:
    """uint8 [S, S, 3] at `points` [2, S, S], bicubically. The encoder would take bilinear blur for a defect."""
    pixels = (points + 0.5) * len(image) - 0.5
    taps = [jnp.floor(pixels) + offset for offset in (-1, 0, 1, 2)]
    weights = [_cubic_weight(jnp.abs(pixels - tap))[..., None] for tap in taps]
    indices = [tap.astype(jnp.int32).clip(0, len(image) - 1) for tap in taps]
    terms = [
        weights[row][0] * weights[column][1] * image[indices[row][0], indices[column][1]]
        for row in range(4)
        for column in range(4)
    ]
    return jnp.rint(functools.reduce(jnp.add, terms)).clip(0, 255).astype(jnp.uint8)


def _templates(usual_edges: Array, tilts: np.ndarray, aspect: Aspect) -> Array:
    """[tilts, T, T]: the middle of the edges [SIDE, SIDE] at each tilt, faded towards its border."""
    tilted = jax.vmap(lambda degrees: sampled(usual_edges, turned(centres(SIDE), -degrees, aspect)))(tilts)
    taper = np.hanning(SIDE - 2 * REACH) ** 0.5
    faded = tilted[:, REACH:-REACH, REACH:-REACH] * np.outer(taper, taper)[None]
    # Interpolation weakens the tilted ones, which would favour the upright one.
    return faded / jnp.linalg.norm(faded, axis=(1, 2), keepdims=True).clip(1e-6)


def find_pose(templates: Array, its_edges: Array, tilts: np.ndarray) -> Array:
    """The mean of the poses near the best. A pattern that repeats has other peaks, which must not count."""
    windows = grid_patches(its_edges[None], templates.shape[1], 1)[0]  # A convolution takes a CPU far longer.
    correlations = jnp.einsum("ijyx,tyx->ijt", windows, templates).ravel()
    poses = jnp.asarray(poses_at(tilts))
    best = poses[correlations.argmax()]
    offsets = poses - best[None]
    offsets -= 360 * jnp.round(offsets / 360)
    is_near = (jnp.abs(offsets) < NEAR[None]).all(axis=1)
    return best + jax.nn.softmax(SHARPNESS * correlations / correlations.max().clip(1e-3), where=is_near) @ offsets


def in_usual_view(layout: Arrays, image: Array) -> tuple[Array, Array]:
    """A uint8 frame [S, S, 3] with its pose undone, and that pose. A good image fills in what it does not show."""
    pose = find_pose(layout["templates"], edges(image), TILTS)
    points = in_frame(pose, len(image), layout["aspect"])
    is_shown = jnp.abs(points).max(axis=0)[..., None] <= 0.5
    return jnp.where(is_shown, sampled_sharply(image, points), layout["filling"]), pose


def in_one_view(as_given: Array, start: Array, tilts: np.ndarray, aspect: Aspect = 1.0) -> tuple[Array, Array, Array]:
    """Edges [N, SIDE, SIDE] in the view of those at the `start`, their templates, and their poses [N, 3].

    Each round aligns them to the mean of the last, which sharpens it.
    """

    def align(usual: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        poses = lax.map(functools.partial(find_pose, _templates(usual, tilts, aspect), tilts=tilts), as_given)
        aligned = jax.vmap(lambda each, pose: sampled(each, in_frame(pose, SIDE, aspect)))(as_given, poses)
        return aligned.mean(axis=0), (aligned, poses)

    usual, (aligned, poses) = lax.scan(align, start, length=ROUNDS)
    return aligned[-1], _templates(usual, tilts, aspect), poses[-1]


@jax.jit
def _aligned(images: Array, aspect: Aspect) -> tuple[Array, Array, Array]:
    as_given = lax.map(edges, images)
    return in_one_view(as_given, as_given.mean(axis=0), TILTS, aspect)


def agreement(aligned: np.ndarray) -> np.ndarray:
    """[N]: the correlation of each image's edges with those of the others."""
    own = aligned[:, REACH:-REACH, REACH:-REACH].reshape(len(aligned), -1)
    others = own.sum(axis=0) - own
    return (own * others).sum(axis=1) / (np.linalg.norm(own, axis=1) * np.linalg.norm(others, axis=1)).clip(1e-6)


def _rival(template: np.ndarray, usual_edges: np.ndarray, aspect: float) -> float:
    """How well the usual view fits at a clearly wrong shift. A strip or a mesh has no one pose to be put in."""
    correlations = np.einsum("yxij,ij->yx", sliding_window_view(usual_edges, template.shape), template)
    # Stretching widens the peak along the frame's shorter side.
    peak_radii = np.clip([2 * aspect, 2 / aspect], 2, REACH - 1)
    is_far = (np.abs(np.indices(correlations.shape) - REACH) > peak_radii[:, None, None]).any(axis=0)
    return correlations[is_far].max() / max(correlations.max(), 1e-6)


def find_layout(images: np.ndarray, aspect: float) -> dict[str, np.ndarray] | None:
    """What `in_usual_view` needs, from a few good images. None if they share no layout, or one alone is given."""
    if len(images) < 2:
        return None
    aligned, templates, poses = jax.device_get(_aligned(images, aspect))
    agrees = agreement(aligned)
    usual = np.median(agrees) if len(images) >= FEWEST_FOR_MEDIAN else agrees.min()
    if usual < LEAST_AGREEMENT or _rival(templates[len(TILTS) // 2], aligned.mean(axis=0), aspect) > MOST_RIVAL:
        return None
    typical = np.flatnonzero(agrees >= np.median(agrees))
    best_placed = typical[np.abs(poses[typical, :2]).max(axis=1).argmin()]
    return {"templates": templates, "filling": images[best_placed], "aspect": np.array(aspect, np.float32)}
