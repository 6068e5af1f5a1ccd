"""Looking closely at a part that lies loose on a plain ground, at any place. It is in no paper.

The part's pose is found as in `registration`, but about the centre of its edges and at every angle. The usual view
shows it lying level and stretched to fill the square, so every good part is a reference for every other, and the
encoder spends its patches on the part. The rest of the frame is squeezed into the margin, so a second part still
shows. Patches beside the part count a third, since most of what is seen there is dust.

A lens has these, whose points are from the part's centre, in shares of a square FIELD:

- `templates`, one for each of the ANGLES. They are zero where good parts never lie so, and such a part stays askew.
- `outline` [SIDE, SIDE]: 1 on the part, and 0 beside it.
- `bounds` [4, 2]: the top left of all that is shown, that of the part, the part's bottom right, and that of all.
- `proportions` [2]: the field's side over the frame's height, and over its width.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rotax.scoring import registration
from rotax.scoring.registration import SIDE, Arrays, centres, sampled, turned

ANGLES = np.arange(0, 360, 4)
FIELD = 1.5  # In shorter sides of the frame. The templates must hold both ends of a part that spans it.
SQUEEZE = 10.0  # How much smaller than the part its surroundings are shown.
CLEAR, FAINT = 0.6, 0.3  # Of the strongest edge, those that make the outline, and those that the bounds must hold.
MOST_OUTLINED = 1 / 3  # Of the field. With edges on more of it, the ground is not plain.
GROUND_WEIGHT = 1 / 3
LEAST_REACH = 0.1  # Of the bounds from a part's centre. Enlarging it further would show nothing more.
MOST_BUNCHED, MOST_SIDES = 0.85, 8  # Of the parts' angles, where 1 is all alike; and of a part that hides its angle.
NEAR_MIDDLE = 0.1  # Of the frame's shorter side.


def _centred(proportions: Array, its_edges: Array) -> tuple[Array, Array]:
    """The edges [SIDE, SIDE] in their true shape about their centre, and that centre [2]."""
    weights = its_edges**4  # The faint edges of a plain ground then weigh nothing.
    centre = jnp.tensordot(centres(SIDE), weights) / weights.sum().clip(1e-6)
    points = centres(SIDE) * proportions[:, None, None] + centre[:, None, None]
    return jnp.where(jnp.abs(points).max(axis=0) <= 0.5, sampled(its_edges, points), 0), centre


def squeezed(bounds: Array, points: Array) -> Array:
    """Where points [N, 2] about the part lie in the usual view."""
    points = jnp.concatenate([bounds[::3], points])
    along = points + (SQUEEZE - 1) * points.clip(bounds[1:2], bounds[2:3])
    return (along[2:] - along[:1]) / (along[1:2] - along[:1]) - 0.5


def about_part(lens: Arrays, side: int) -> Array:
    """[2, side, side]: the point that each pixel, or patch, of the usual view shows."""
    in_view, knots = centres(side)[1, 0], squeezed(lens["bounds"], lens["bounds"])
    rows, columns = jax.vmap(jnp.interp, (None, 1, 1))(in_view, knots, lens["bounds"])
    return jnp.stack(jnp.meshgrid(rows, columns, indexing="ij"))


def in_usual_view(lens: Arrays, image: Array) -> tuple[Array, Array]:
    """Of a uint8 frame [S, S, 3], and the part's pose. Beyond the frame, its border is repeated."""
    centred, centre = _centred(lens["proportions"], registration.edges(image))
    pose = registration.find_pose(lens["templates"], centred, ANGLES)
    pose = pose.at[:2].set(centre + lens["proportions"] * pose[:2])
    points = turned(about_part(lens, len(image)), pose[2]) * lens["proportions"][:, None, None]
    return registration.sampled_sharply(image, points + pose[:2, None, None]), pose


def places(lens: Arrays, grid: int) -> Array:
    """[grid, grid, 4], to lengthen unit vectors by. That shrinks the distances between those beside the part."""
    is_ground = sampled(lens["outline"], about_part(lens, grid)) < 0.5
    return jnp.zeros((grid, grid, 4)).at[..., 0].set(is_ground * (1 / GROUND_WEIGHT - 1) ** 0.5)


def is_seen(lens: Arrays, pose: Array, grid: int) -> Array:
    return jnp.ones((grid, grid), bool)


def in_view(lens: Arrays, pose: Array, grid: int) -> Array:
    """[2, grid, grid]: where each patch of a frame of that pose lies in the usual view."""
    points = turned((centres(grid) - pose[:2, None, None]) / lens["proportions"][:, None, None], -pose[2])
    return squeezed(lens["bounds"], points.reshape(2, -1).T).T.reshape(points.shape)


@jax.jit
def _parts(images: Array, proportions: Array) -> tuple[Array, Array, Array]:
    """Each frame's edges; and those about its part, with the part's centre, as from `_centred`."""
    as_given = lax.map(registration.edges, images)
    return as_given, *jax.vmap(functools.partial(_centred, proportions))(as_given)


def near_middle(lens: Arrays, images: np.ndarray) -> np.ndarray:
    """The frames [N, S, S, 3], shifted so that a turn about their middle does not take the part out of them."""
    _, _, middles = jax.device_get(_parts(images, lens["proportions"]))
    reach, side = NEAR_MIDDLE * lens["proportions"] / FIELD, images.shape[1]
    shifts = np.rint(side * (middles - middles.clip(-reach[None], reach[None]))).astype(int)
    sources = (np.arange(side) + shifts[..., None]).clip(0, side - 1)
    return np.stack([image[np.ix_(*rows_and_columns)] for image, rows_and_columns in zip(images, sources, strict=True)])


@jax.jit
def _levelled(centred: Array) -> tuple[Array, Array, Array]:
    """As `in_one_view`, for `_centred` edges. In that view the part lies level."""
    down, right = centres(SIDE)
    weights = centred[0] ** 4
    long_axis = jnp.arctan2((2 * down * right * weights).sum(), ((right**2 - down**2) * weights).sum()) / 2
    level = sampled(centred[0], turned(centres(SIDE), -jnp.degrees(long_axis)))
    return registration.in_one_view(centred, level, ANGLES)


def _enclosed(is_edge: np.ndarray) -> np.ndarray:
    """bool [SIDE, SIDE]: what has an edge above it, below it, and on either side."""
    turns = [np.rot90(np.logical_or.accumulate(np.rot90(is_edge, quarters)), -quarters) for quarters in range(4)]
    return np.all(turns, axis=0)


def _usual_angles(degrees: np.ndarray) -> np.ndarray:
    """bool [len(ANGLES)], from those of good parts. A nut that always lies alike shows six, so multiples are tried."""
    multiples = np.radians(degrees) * np.arange(1, MOST_SIDES + 1)[:, None]
    bunching = np.abs(np.exp(1j * multiples).mean(axis=1)).max()
    if len(degrees) < registration.FEWEST_FOR_MEDIAN or bunching < MOST_BUNCHED:
        return np.ones(len(ANGLES), bool)
    return np.abs((ANGLES[:, None] - degrees + 180) % 360 - 180).min(axis=1) < registration.NEAR[2]


def takes_any_angle(lens: Arrays) -> bool:
    return bool(lens["templates"].any(axis=(1, 2)).all())


def find_lens(images: np.ndarray, aspect: float) -> dict[str, np.ndarray] | None:
    """From a few good images of frames of that width over height. None unless they show one part on a plain ground."""
    if len(images) < 2:
        return None
    proportions = FIELD * np.array([min(aspect, 1), min(1 / aspect, 1)], np.float32)
    as_given, centred, middles = jax.device_get(_parts(images, proportions))
    aligned, templates, poses = jax.device_get(_levelled(centred))
    strength = np.abs(aligned.mean(axis=0))
    outline, faint_outline = (_enclosed(strength > share * strength.max()) for share in (CLEAR, FAINT))
    agreement = np.median(registration.agreement(aligned))
    if agreement < registration.LEAST_AGREEMENT or faint_outline.mean() > MOST_OUTLINED:
        return None
    is_usual = _usual_angles(poses[:, 2])
    at_border = np.abs([as_given[:, [0, -1]], as_given.swapaxes(1, 2)[:, [0, -1]]]).max(axis=(0, 2, 3))
    if not is_usual.all() and np.median(at_border) > CLEAR:
        return None  # What lies alike and runs out of the frame is a strip, or the rail of a belt.
    templates = (templates * is_usual[:, None, None]).astype(np.float16)
    points = np.asarray(centres(SIDE))[:, faint_outline]
    low, high = points.min(axis=1, initial=-LEAST_REACH), points.max(axis=1, initial=LEAST_REACH)
    to_corners = np.full(2, np.linalg.norm((0.5 + np.abs(middles)) / proportions, axis=1).max())
    bounds = np.stack([-to_corners, low, high, to_corners]).astype(np.float32)
    return {"templates": templates, "outline": outline.astype(np.float32), "bounds": bounds, "proportions": proportions}
