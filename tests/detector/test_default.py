"""With no option given: the choice of terms, a camera that moves, count and place, suspects, and few images."""

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage, stats
from sklearn.base import clone

import rotax
from rotax.detector import fitting
from rotax.errors import UserError
from rotax.methods import auto, neighbours
from rotax.scoring import registration
from rotax.scoring.training_record import TrainingRecord
from tests.pictures import flawed, landscapes, scenes, stripes

PLACES = [(x, y) for y in (18, 32, 46) for x in (18, 32, 46)]
FILLED = {0, 1, 3, 5, 7, 8}


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", image_size=32, weights=resnet_weights)


@pytest.fixture
def as_photos(monkeypatch):
    """To an encoder with random weights, any images are alike."""
    monkeypatch.setattr(fitting, "_shows_one_part", lambda *_: False)


def boards(count, seed, filled=FILLED, shift=0.0, degrees=0.0):
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        picture = Image.new("RGB", (256, 256), (30, 110, 60))
        for place in filled:
            x, y = 4 * (PLACES[place] + rng.uniform(-0.5, 0.5, 2))
            ImageDraw.Draw(picture).ellipse((x - 16, y - 16, x + 16, y + 16), (int(rng.integers(170, 220)),) * 3)
        moved = tuple(rng.uniform(-4, 4, 2) + np.array([256 * shift, 0]))
        picture = picture.rotate(degrees, Image.Resampling.BICUBIC, translate=moved, fillcolor=(30, 110, 60))
        images.append(np.asarray(picture.resize((64, 64))))
    return np.array(images)


def flagged(detector, images):
    return (detector.predict(images) == -1).mean()


def test_a_planted_pose_is_found_and_undone(rng):
    pattern = ndimage.gaussian_filter(rng.uniform(0, 255, (128, 128, 3)), (3, 3, 0))
    usual = (128 + 8 * (pattern - 128) + rng.normal(0, 2, (4, 128, 128, 3))).clip(0, 255).astype(np.uint8)
    layout = registration.find_layout(usual)
    moved = ndimage.shift(ndimage.rotate(usual[0], 5, reshape=False, mode="nearest"), (6, -3, 0), mode="nearest")
    undone, pose = jax.jit(registration.in_usual_view)(layout, moved)
    assert (np.abs(pose - np.array([6 / 128, -3 / 128, 5])) < [0.004, 0.004, 0.4]).all()
    assert np.abs(undone - usual[0].astype(float))[16:-16, 16:-16].mean() < 4
    assert registration.find_layout(rng.integers(256, size=usual.shape, dtype=np.uint8)) is None
    strip, mesh = usual[:, :1].repeat(128, axis=1), np.tile(usual[:, :10, :10], (1, 13, 13, 1))[:, :128, :128]
    assert registration.find_layout(strip) is None and registration.find_layout(mesh) is None


def test_a_moved_board_passes_and_one_with_a_component_too_few_or_too_many_does_not(unfitted, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "PATCHES_FOR_AXES", 1000)
    clone(unfitted).set_params(image_size=64, invariance="none").fit(boards(40, 0), groups="none").save(tmp_path / "m")
    detector = rotax.load(tmp_path / "m")
    assert detector.method == "patch" and {"layout", "shortening"} < set(detector.model_.variables)
    for move in ({}, {"shift": 0.05}, {"degrees": 5}):
        assert flagged(detector, boards(20, 1, **move)) <= 0.25
        assert flagged(detector, boards(5, 2, FILLED - {3}, **move)) == 1
        assert flagged(detector, boards(5, 3, FILLED | {4}, **move)) == 1
    stained = boards(1, 4)
    stained[:, 24:32, 24:32] = (255, 0, 0)
    here, there = detector.anomaly_maps([stained[0], np.roll(stained[0], 4, axis=1)])
    moved_by = np.subtract(*(np.argwhere(each > 0.7 * each.max()).mean(axis=0) for each in (there, here)))
    np.testing.assert_allclose(moved_by, (0, 4), atol=1, err_msg="A map lies on the frame as it was given.")


@pytest.mark.slow
def test_any_angle_holds_between_the_eighths_and_sees_the_corners(unfitted):
    detector = clone(unfitted).set_params(image_size=64, invariance="any-angle").fit(boards(24, 0), groups="none")
    for degrees in (0, 20, 45):
        images = boards(10, 1, degrees=degrees)
        assert flagged(detector, images) <= 0.3
        images[:, :8, :8] = (230, 40, 30)
        assert flagged(detector, images) == 1


def test_the_three_terms_follow_their_formula_and_name_the_lowest(unfitted, as_photos):
    images, new = landscapes(40), np.concatenate([landscapes(3, seed=1), stripes(2)])
    model = clone(unfitted).set_params(drop_suspects=False).fit(images).model_
    known, found = (jax.tree.map(np.float64, model.features(each)) for each in (images, new))
    whole = 1 - np.sort(found["descriptor"] @ known["descriptor"].T)[:, -2:].mean(axis=1)
    patches = 1 - np.einsum("nhwd,md->nhwm", found["patches"], model.fitted["bank"]).max(axis=3).min(axis=(1, 2))
    others = np.concatenate([known["texture"], known["texture"].mean(axis=0, keepdims=True)])
    texture = np.square((found["texture"][:, None] - others) @ model.fitted["whitening"]).sum(axis=2).min(axis=1)
    values, unseen = -np.log(np.stack([whole, patches, texture], axis=1) + auto.FLOOR), model.history.record.values
    parts = model.fitted["weights"] * stats.norm.logcdf(values, unseen.mean(axis=0), unseen.std(axis=0).clip(0.1))
    scores = model.score(new)
    np.testing.assert_allclose(scores.normality, -np.sqrt(-2 * parts.sum(axis=1)), rtol=1e-2)
    assert model.blamed(scores)[3:] == [auto.NAMES[term] for term in parts[3:].argmin(axis=1)]


def test_the_weights_follow_the_likeness_and_a_few_copies_do_not_move_it(rng):
    for cosine, kind in ((0.3, "photos"), (0.65, "scenes"), (0.95, "parts")):
        vectors = cosine**0.5 * np.eye(4000)[0] + (1 - cosine) ** 0.5 * rng.standard_normal((20, 4000)) / 4000**0.5
        weights = auto.weights("dinov2-small", vectors.repeat(2, axis=0))
        np.testing.assert_allclose(weights, auto.WEIGHTS[kind], atol=0.05)


@pytest.mark.parametrize(("method", "count"), [("patch", 1), ("knn", 1), ("auto", 2)])
def test_few_images_give_a_ranking_and_verdicts_once_there_are_enough(unfitted, as_photos, method, count, tmp_path):
    images, new = landscapes(20), np.concatenate([landscapes(3, seed=1), stripes(2)])
    clone(unfitted).set_params(method=method, invariance="none").fit(images[:count]).save(tmp_path / "model")
    detector = rotax.load(tmp_path / "model")
    found = detector.inspect(new)
    assert min(each.normality for each in found[:3]) > max(each.normality for each in found[3:])
    assert all(not each.verdict and (each.map is None) == (method == "knn") for each in found)
    unscored = int(count == 1)  # No other image could score it.
    with pytest.raises(UserError, match=f"needs {19 - count + unscored} more"):
        detector.predict(new)
    assert flagged(detector.partial_fit(images[count:]), new[3:]) == 1
    assert len(detector.model_.calibration.scores) == 20 - unscored


def test_a_few_suspects_still_count_towards_the_rate_and_many_do_not():
    record = TrainingRecord.unscored(list(map(str, range(199))), np.arange(199))._replace(normality=np.arange(199.0))
    thresholds = [record._replace(left_out=np.arange(199) < count).calibration(0.05).threshold for count in (0, 4, 19)]
    assert thresholds == [9, 9, 19 + 8]


def test_many_faint_defects_of_a_part_are_suspects_and_a_clean_tail_is_not():
    usual = stats.norm.ppf(np.linspace(0.005, 0.995, 200))
    record = TrainingRecord.unscored(list(map(str, range(200))), np.arange(200))
    record = record._replace(worst_patches=np.zeros((200, 1, 1)))
    for count, suspects in ((3, 0), (12, 12)):
        normality = np.where(np.arange(200) < count, -4.0, usual)
        assert len(record._replace(normality=normality).suspects()) == suspects


def test_defects_among_the_good_images_are_left_out_and_a_second_product_is_not(unfitted):
    good, other = landscapes(60), 255 - landscapes(12, seed=1)
    detector = clone(unfitted).set_params(method="knn").fit(np.concatenate([good, other[:6], flawed(3, 1)]))
    assert {"66", "67", "68"} <= set(detector.suspects_) and not detector.model_.history.record.left_out[60:66].any()
    assert flagged(detector, other[6:]) < 0.5 < flagged(detector, flawed(10, 2))


def test_an_update_compiles_nothing(unfitted, as_photos, caplog):
    detector = clone(unfitted).fit(scenes(20)).partial_fit(scenes(1, seed=1))
    with jax.log_compiles():
        detector.partial_fit(scenes(1, seed=2)).partial_fit(scenes(1, seed=3))
    assert "Compiling" not in caplog.text
