"""Undoing a small move of the camera, where the good parts share one layout. It is in no paper.

A frame's edges are correlated with those of the good parts, at every small shift and tilt. The frame is then
resampled in the best pose, before the encoder sees it. A part that lies further out than that stays out of place.

With the frame aligned, a patch should look like those near its own place, or a missing component would pass as
background. So each patch's vector is lengthened by a few numbers for its place, and the bank needs to know no more.

A pose is (down, right, degrees), with the shifts as shares of the side. Points are (row, column), from -0.5 to 0.5.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from numpy.lib.stride_tricks import sliding_window_view

SIDE = 64  # Of the thumbnails that are compared.
REACH = 6  # The largest shift, in their pixels.
SHIFTS, TILTS = np.arange(-REACH, REACH + 1) / SIDE, np.arange(-10, 11, 2)
POSES = np.stack(np.meshgrid(SHIFTS, SHIFTS, TILTS, indexing="ij"), axis=-1).reshape(-1, 3).astype(np.float32)
FINE, COARSE = 0.8, 2.0  # The deviations, in their pixels, of the two blurs whose difference shows edges.
CLEAR_EDGE = 4.0  # In grey levels. Stronger edges count no more, so that a glaring defect cannot drag the pose.
SHARPNESS = 20.0  # Of the softmax over poses. It is soft enough to find a pose between two that are tried.
ROUNDS = 3
LEAST_AGREEMENT = 0.6  # The correlation of a typical image's edges with the others', where they share a layout.
MOST_RIVAL = 0.85  # Of the correlation at another shift, over that in place.
MOST_UNSEEN = 0.15  # The share of a patch's side that may lie outside the frame, if the patch is to count.
PLACE_WEIGHT, PLACE_RADIANS = 0.5, 1.5 * np.pi  # Of those numbers, and their phase across the image.
OVERHANG = 1.5  # A move counts so many times there, since the seam disturbs the patches beside it too.
CUBIC = -0.75  # The parameter of Keys's kernel, as in ONNX's GridSample.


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


def _turned(points: Array, degrees: Array) -> Array:
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    return jnp.stack([cos * points[0] - sin * points[1], sin * points[0] + cos * points[1]])


def in_frame(pose: Array, side: int) -> Array:
    """[2, side, side]: where each pixel of the usual view lies in a frame of that pose."""
    return _turned(centres(side), pose[2]) + pose[:2, None, None]


def _sampled(plane: Array, points: Array) -> Array:
    """[S, S] at `points` [2, ...], bilinearly. The border is repeated."""
    return map_coordinates(plane, list((points + 0.5) * len(plane) - 0.5), 1, mode="nearest")


def onto_frame(plane: Array, pose: Array) -> Array:
    """[h, h] of the usual view, as it lies in a frame of that pose."""
    return _sampled(plane, _turned(centres(len(plane)) - pose[:2, None, None], -pose[2]))


def is_seen(pose: Array, grid: int) -> Array:
    """bool [grid, grid]: the patches of the usual view that a frame of that pose shows."""
    return jnp.abs(in_frame(OVERHANG * pose, grid)).max(axis=0) <= 0.5 - (0.5 - MOST_UNSEEN) / grid


def places(grid: int) -> Array:
    """[grid, grid, 4], whose inner product falls with the square of the distance between two patches."""
    phases = PLACE_RADIANS * centres(grid).transpose(1, 2, 0)
    return PLACE_WEIGHT * jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=-1)


def _cubic_weight(distance: Array) -> Array:
    near = ((CUBIC + 2) * distance - (CUBIC + 3)) * distance**2 + 1
    far = CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    return jnp.where(distance <= 1, near, far)


def _sampled_sharply(image: Array, points: Array) -> Array:
    """[S, S, 3] at `points` [2, S, S], bicubically. The encoder would take bilinear blur for a defect."""
    pixels = (points + 0.5) * len(image) - 0.5
    taps = [jnp.floor(pixels) + offset for offset in (-1, 0, 1, 2)]
    weights = [_cubic_weight(jnp.abs(pixels - tap))[..., None] for tap in taps]
    indices = [tap.astype(jnp.int32).clip(0, len(image) - 1) for tap in taps]
    terms = [
        weights[row][0] * weights[column][1] * image[indices[row][0], indices[column][1]]
        for row in range(4)
        for column in range(4)
    ]
    return functools.reduce(jnp.add, terms)


def _templates(usual_edges: Array) -> Array:
    """[tilts, T, T]: the middle of the edges [SIDE, SIDE] at each tilt, faded towards its border."""
    poses = jnp.zeros((len(TILTS), 3)).at[:, 2].set(TILTS)
    tilted = jax.vmap(onto_frame, (None, 0))(usual_edges, poses)
    taper = np.hanning(SIDE - 2 * REACH) ** 0.5
    faded = tilted[:, REACH:-REACH, REACH:-REACH] * np.outer(taper, taper)[None]
    # Interpolation weakens the tilted ones, which would favour the upright one.
    return faded / jnp.linalg.norm(faded, axis=(1, 2), keepdims=True).clip(1e-6)


def find_pose(templates: Array, its_edges: Array) -> Array:
    """The mean of the poses near the best shift. A pattern that repeats has other peaks, which must not count."""
    correlations = lax.conv(its_edges[None, None], templates[:, None], (1, 1), "VALID")[0].transpose(1, 2, 0).ravel()
    best_shift = jnp.asarray(POSES)[correlations.argmax(), :2]
    is_near = jnp.abs(POSES[:, :2] - best_shift[None]).max(axis=1) < 2.5 / SIDE
    return jax.nn.softmax(SHARPNESS * correlations / correlations.max().clip(1e-3), where=is_near) @ POSES


def in_usual_view(layout: dict[str, Array], image: Array) -> tuple[Array, Array]:
    """A uint8 frame [S, S, 3] with its pose undone, and that pose. A good image fills in what it does not show."""
    pose = find_pose(layout["templates"], edges(image))
    points = in_frame(pose, len(image))
    resampled = jnp.rint(_sampled_sharply(image, points)).clip(0, 255).astype(jnp.uint8)
    return jnp.where(jnp.abs(points).max(axis=0)[..., None] <= 0.5, resampled, layout["filling"]), pose


@jax.jit
def _aligned(images: Array) -> tuple[Array, Array, Array]:
    """The edges [N, SIDE, SIDE] in one view, their templates, and the poses [N, 3].

    Each round aligns the images to the mean of the last, which sharpens it.
    """
    as_given = lax.map(edges, images)

    def align(aligned: Array, _: None) -> tuple[Array, Array]:
        poses = lax.map(functools.partial(find_pose, _templates(aligned.mean(axis=0))), as_given)
        return jax.vmap(lambda each, pose: _sampled(each, in_frame(pose, SIDE)))(as_given, poses), poses

    aligned, poses = lax.scan(align, as_given, length=ROUNDS)
    return aligned, _templates(aligned.mean(axis=0)), poses[-1]


def _rival(template: np.ndarray, usual_edges: np.ndarray) -> float:
    """How well the usual view fits at a clearly wrong shift. A strip or a mesh has no one pose to be put in."""
    correlations = np.einsum("yxij,ij->yx", sliding_window_view(usual_edges, template.shape), template)
    is_far = np.abs(np.indices(correlations.shape) - REACH).max(axis=0) > 2
    return correlations[is_far].max() / max(correlations.max(), 1e-6)


def find_layout(images: np.ndarray) -> dict[str, np.ndarray] | None:
    """What `in_usual_view` needs, from a few good images. None if they share no layout, or one alone is given."""
    if len(images) < 2:
        return None
    aligned, templates, poses = jax.device_get(_aligned(images))
    own = aligned[:, REACH:-REACH, REACH:-REACH].reshape(len(images), -1)
    others = own.sum(axis=0) - own
    lengths = np.linalg.norm(own, axis=1) * np.linalg.norm(others, axis=1)
    agreement = (own * others).sum(axis=1) / lengths.clip(1e-6)
    if np.median(agreement) < LEAST_AGREEMENT or _rival(templates[len(TILTS) // 2], aligned.mean(axis=0)) > MOST_RIVAL:
        return None
    typical = np.flatnonzero(agreement >= np.median(agreement))
    best_placed = typical[np.abs(poses[typical, :2]).max(axis=1).argmin()]
    return {"templates": templates, "filling": images[best_placed]}
