"""Made-up pictures with a known answer."""

import numpy as np
from PIL import Image

from rotax.data.resizing import resize_all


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
