"""Made-up pictures with a known answer."""

import numpy as np
from PIL import Image, ImageDraw

from rotax.images.resizing import resize_all


def textures(count, seed=0, side=32):
    """Smooth colour noise, which has no "up"."""
    return resize_all(np.random.default_rng(seed).integers(104, 152, (count, 4, 4, 3), np.uint8), side)


def landscapes(count, seed=0, side=32):
    """Textures under a blue sky and on green ground."""
    height = np.linspace(1, -1, side)[:, None, None]
    return (textures(count, seed, side) + height * np.array([20, -60, 100])).astype(np.uint8)


def stripes(count, seed=0, side=32):
    """Red, and so nothing like the others."""
    phases = np.random.default_rng(seed).uniform(0, 6, (count, 1, 1, 1))
    waves = np.array([200, 0, 0]) + np.array([55, 0, 0]) * np.sin(np.arange(side)[:, None] + phases)
    return waves.astype(np.uint8).repeat(side, axis=1)


def write_folder(folder, images, suffix=".png", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index:03}{suffix}", **options)
    return folder


def scenes(count, seed=0, side=32):
    """Distinct, colourful and smooth."""
    return resize_all(np.random.default_rng(seed).integers(256, size=(count, 4, 4, 3), dtype=np.uint8), side)


def frames(images, count, seed=0, shake=0.02, noise=3):
    """A burst of each image in turn, with shake as a share of the side, and changes of exposure."""
    rng, shots = np.random.default_rng(seed), []
    for image in images.repeat(count, axis=0):
        shift = tuple(rng.uniform(-shake, shake, 2) * len(image))
        margin = len(image) // 8
        padded = Image.fromarray(np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "edge"))
        shot = np.asarray(padded.rotate(0.01, Image.Resampling.BICUBIC, translate=shift))[
            margin:-margin, margin:-margin
        ]
        shots.append(shot * rng.uniform(0.95, 1.05) + rng.normal(0, noise, image.shape))
    return np.rint(shots).clip(0, 255).astype(np.uint8)


def parts(count, seed=0):
    """One kind of part, each with a few faint marks of its own."""
    y, x = np.mgrid[:64, :64]
    marks = resize_all(np.random.default_rng(seed).integers(40, size=(count, 16, 16, 3), dtype=np.uint8), 64)[..., 0]
    return np.where(np.hypot(x - 32, y - 32) < 22, 170 + marks, 40).astype(np.uint8)[..., None].repeat(3, axis=-1)


def keys(count, seed=0, size=(64, 64), mark=None, angles=(0, 360), reach=(7.5, 7.5)):
    """A key on a plain ground, within `reach` of the middle. A `mark` is so far along it and across it, in pixels."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        picture = Image.new("RGB", (4 * size[0], 4 * size[1]), (60, 60, 60))
        draw, (x, y), colour = ImageDraw.Draw(picture), 2 * np.array(size), (int(rng.integers(170, 220)),) * 3
        draw.rectangle((x - 70, y - 12, x + 70, y + rng.integers(10, 15)), colour)
        draw.ellipse((x + 20, y - 32, x + 84, y + 32), colour)
        if mark:
            draw.circle((x + 4 * mark[0], y + 4 * mark[1]), 12, (230, 30, 30))
        pose = {"angle": rng.uniform(*angles), "translate": tuple(4 * rng.uniform(-1, 1, 2) * reach)}
        images.append(picture.rotate(**pose, resample=Image.Resampling.BICUBIC, fillcolor=(60, 60, 60)).resize(size))
    return np.stack(images)


def flawed(count, seed):
    """Landscapes with a colourful square in the middle."""
    images = landscapes(count, seed)
    images[:, 4:28, 4:28] = scenes(count, seed, side=24)
    return images


def in_a_corner(images, side):
    """Each image at three quarters of the side, in the top right corner of a frame of noise."""
    frames, inner = np.random.default_rng(0).integers(0, 256, (len(images), side, side, 3), np.uint8), -(-3 * side // 4)
    frames[:, :inner, -inner:] = [np.asarray(Image.fromarray(image).resize((inner, inner))) for image in images]
    return frames
