"""The window score against its formulas, and the robust score's search."""

import numpy as np
import pytest

from rotax.config.planning import make_plan
from rotax.methods.registry import build_method
from rotax.scoring import windows
from rotax.scoring.extraction import feature_shapes
from rotax.transforms.geometry import warp
from rotax.transforms.sets import anchors


@pytest.fixture
def draw(rng):
    def features(count, is_found_upright=True):
        return {
            "last": rng.standard_normal((count, 2, 4, 4, 4), np.float32),
            "upright": rng.standard_normal((count, 2), np.float32),
            "negative": rng.standard_normal((count, 2, 5), np.float32),
            "pixels": rng.standard_normal((count, 21), np.float32),
            "held_out": np.arange(count) % 4 == 1,
            "is_found_upright": np.broadcast_to(is_found_upright, count),
        }

    return features


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(("terms", "of_windows"), [(windows.TERMS, np.mean), (windows.ROBUST_TERMS, np.max)])
def test_the_terms_match_their_formulas(draw, terms, of_windows):
    train, test = draw(64), draw(3)
    fitted = terms.fit(train)

    def embedded(a_map):
        cut = [a_map[top : top + 3, left : left + 3].ravel() for top in (0, 1) for left in (0, 1)]
        return unit(np.array(cut) @ np.asarray(fitted["axes"]))

    bank = np.concatenate([embedded(copy) for image in train["last"] for copy in image])
    neighbour = [[of_windows((embedded(copy) @ bank.T).max(axis=1)) for copy in image] for image in test["last"]]
    pooled_test, pooled_train = (unit(each["last"].mean(axis=(1, 2, 3))) for each in (test, train))
    own = np.sort(pooled_test @ pooled_train.T)[:, -5:]
    expected = np.column_stack([np.mean(term, axis=1) for term in (neighbour, own, test["upright"])])
    np.testing.assert_allclose(terms.values(fitted, test)[:, :3], expected, atol=1e-5)


def test_up_is_trusted_only_if_the_held_out_images_have_it(draw):
    np.testing.assert_allclose(windows.TERMS.fit(draw(64))["weights"], windows.WEIGHTS_WITH_UP)
    learnt_by_heart = draw(64, is_found_upright=np.arange(64) % 4 != 1)
    np.testing.assert_allclose(windows.TERMS.fit(learnt_by_heart)["weights"], windows.WEIGHTS_WITHOUT_UP)


def outputs_of_a_known_network(extractor, images):
    """Its last map is the picture's 4 x 4 cells, and it calls upright whatever is bluest at the top."""
    views = np.stack([extractor.views(None, image) for image in images])
    cells = views.reshape(*views.shape[:2], 4, 8, 4, 8, 3).mean(axis=(3, 5))
    rotation = np.zeros((*views.shape[:2], 4), np.float32)
    rotation[..., 0] = views[:, :, 6:14, 12:20, 2].mean(axis=(2, 3)) - views[:, :, 18:26, 12:20, 2].mean(axis=(2, 3))
    return {"images": views, "last_map": cells - 0.5, "rotation": rotation, "negative": np.zeros_like(rotation)}


def test_the_search_finds_a_planted_shift_and_turn(rng):
    images = rng.random((24, 4, 4, 3), np.float32).repeat(8, axis=1).repeat(8, axis=2)
    images[..., 2] = np.linspace(1, 0, 32)[None, :, None]
    plan = make_plan({"method.name": "unicon", "budget": "cpu", "score.detector": "robust"})
    extractor = build_method(plan.method).extractor

    def features(images):
        return extractor.features(outputs_of_a_known_network(extractor, images))

    def neighbour(images):
        return windows.ROBUST_TERMS.values(fitted, features(images))[:, 0]

    fitted = windows.ROBUST_TERMS.fit_terms(features(images[:16]))
    shifted_and_turned = np.asarray(anchors(shifts=True).apply(images[0]))[[1, 6, 15, 19]]
    tilted = np.stack([warp(images[1], degrees) for degrees in (30, 150)])
    np.testing.assert_allclose(neighbour(shifted_and_turned), 1, atol=1e-4)
    assert neighbour(tilted).min() > neighbour(images[16:]).max()


@pytest.mark.parametrize("score", ["windows", "robust", "adaptive"])
@pytest.mark.parametrize(("network", "copies"), [("equivariant", 2), ("resnet", 1)])
def test_any_encoder_gives_a_map_for_each_copy(score, network, copies):
    settings = {"budget": "cpu", "score.detector": score, "network.name": network, "augment.flip": copies == 2}
    shapes = feature_shapes(build_method(make_plan(settings).method).extractor, 24)
    assert shapes["last"].shape[:4] == (1, copies, 4, 4) and shapes["negative"].shape[:2] == (1, copies)


def test_exactly_one_turn_of_an_image_is_found_upright(rng):
    """So that a class with no "up" has a share of a quarter."""
    extractor = build_method(make_plan({"budget": "cpu"}).method).extractor
    images = rng.random((12, 32, 32, 3), np.float32)
    outputs = [outputs_of_a_known_network(extractor, np.rot90(images, quarters, (1, 2))) for quarters in range(4)]
    found = np.stack([extractor.features(each)["is_found_upright"] for each in outputs])
    assert (found.sum(axis=0) == 1).all()
