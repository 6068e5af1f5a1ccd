"""The bank of `knn` or `patch`. Each row has an owner, so an image can be left out, or more added, without a refit."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from rotax.methods.neighbours import BANK_PATCHES
from rotax.model import Model
from rotax.networks.layers import unit
from rotax.scoring.cover import cover
from rotax.scoring.extraction import Features, feature_shapes
from rotax.scoring.patch_maps import worst_count
from rotax.system.chunks import take_rows

METHODS_WITH_BANKS = ("knn", "patch")
# Of an image's worst patches. A larger bank may explain the very worst, and the next ones then decide.
WITNESSES_PER_WORST, FEWEST_WITNESSES = 3, 16


def with_rows(model: Model, features: Features, owners: np.ndarray) -> Model:
    """With the features of some more images in its bank. `owners` are those images' rows in the training record."""
    earlier = model.fitted
    if model.plan.method.name == "knn":
        rows, owners = np.asarray(unit(features["features"])).swapaxes(0, 1), owners[None]  # For its one view.
    else:
        chosen = model.rows_to_fit(len(owners))
        patches = np.asarray(
            take_rows(features, chosen)["patches"] if len(chosen) < len(owners) else features["patches"]
        )
        # Earlier rows all stay, since the threshold rests on them. New images get their share of one bank more.
        share = len(owners) / (len(owners) + len(np.unique(earlier.get("owners", []))))
        by_image = patches.reshape(len(patches), -1, patches.shape[-1])
        rows, of_image = cover(by_image, round(share * BANK_PATCHES), earlier.get("bank"))
        owners = owners[chosen][of_image]
    if earlier:
        rows, owners = np.concatenate([earlier["bank"], rows], -2), np.concatenate([earlier["owners"], owners], -1)
    return dataclasses.replace(model, fitted={"bank": rows, "owners": owners.astype(np.int32)})


def blind_to(model: Model, images: np.ndarray) -> Model:
    """With zeros for the rows of some images, bool [N]. They resemble nothing, and the shapes need no new compiling."""
    bank, owners = model.fitted["bank"], model.fitted["owners"]
    return model.with_fitted({"bank": bank * ~images[owners][..., None], "owners": owners})


def without(model: Model, images: np.ndarray) -> Model:
    bank, owners = model.fitted["bank"], model.fitted["owners"]
    kept = ~images[owners.ravel()]
    return model.with_fitted({"bank": bank[..., kept, :], "owners": owners[..., kept]})


def witnesses(features: Features, maps: np.ndarray) -> np.ndarray | None:
    """[N, W, D]: the least normal patches of each image. A whole image's one vector is in the bank already."""
    if maps.ndim != 3:
        return None
    normality = maps.reshape(len(maps), -1)
    count = max(WITNESSES_PER_WORST * worst_count(normality.shape[1]), FEWEST_WITNESSES)
    worst = np.argsort(normality, axis=1)[:, :count]
    patches = np.asarray(features["patches"]).reshape(*normality.shape, -1)
    return np.take_along_axis(patches, worst[..., None], axis=1)


def scored_again(model: Model, whole: Model, rows: np.ndarray, of_each: np.ndarray | None) -> np.ndarray:
    """The normality of some training images under `model`, from their witnesses or from the `whole` bank."""
    if of_each is None:
        # An image's own row comes before those of its turned copies. One that was left out has none.
        owners, first_rows = np.unique(whole.fitted["owners"], return_index=True)
        vectors = whole.fitted["bank"][0, first_rows[owners.searchsorted(rows)]]
        return np.asarray(model.score_features({"features": vectors[:, None]}))
    normality = np.asarray(model.score_features({"patches": jnp.asarray(of_each[rows, None])}))[:, 0]
    grid = feature_shapes(model.method.extractor, model.image_size)["patches"].shape[1]
    return np.sort(normality, axis=1)[:, : worst_count(grid**2)].mean(axis=1)
