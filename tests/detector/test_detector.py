import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import rotax
from rotax.detector import poses
from rotax.errors import UserError
from rotax.images.resizing import resize_all
from rotax.scoring import extraction
from rotax.transforms.sets import SETS
from tests.pictures import in_a_corner, landscapes, stripes, textures, write_folder

FRESH = landscapes(7, seed=1)


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", method="knn", image_size=32, weights=resnet_weights)


@pytest.fixture(scope="module")
def detector(unfitted):
    return clone(unfitted).fit(landscapes(40))


def test_it_follows_scikit_learn(unfitted, detector):
    assert clone(detector).get_params() == unfitted.get_params()
    for method in ("score_samples", "decision_function", "predict", "p_values", "save"):
        with pytest.raises(NotFittedError):
            getattr(unfitted, method)(FRESH)
    images = np.concatenate([landscapes(30, seed=2), stripes(5)])
    verdicts = detector.predict(images)
    assert (verdicts[30:] == -1).all() and (verdicts[:30] == 1).mean() > 0.8
    np.testing.assert_array_equal(verdicts < 0, detector.decision_function(images) < 0)
    np.testing.assert_array_equal(verdicts < 0, detector.p_values(images) <= 0.05)


@pytest.mark.filterwarnings("ignore:Can't test estimator")
def test_scikit_learn_sees_what_it_can_do(unfitted):
    check_estimator(unfitted)
    assert hasattr(unfitted, "partial_fit") and not hasattr(rotax.Detector(method="csi"), "partial_fit")
    detector, images = clone(unfitted), landscapes(40)
    np.testing.assert_array_equal(detector.fit_transform(images), detector.transform(images=images))


def test_a_score_depends_on_the_picture_alone(detector, tmp_path):
    alone, picture = detector.score_samples(FRESH[-1:])[0], Image.fromarray(FRESH[-1])
    picture.save(tmp_path / "renamed.bmp")
    forms = [FRESH, [*stripes(3), FRESH[-1]], [tmp_path / "renamed.bmp"], [picture.convert("RGBA")]]
    for images in (*forms, FRESH / 255, FRESH.astype(np.uint16) * 257):
        assert detector.score_samples(images)[-1] == pytest.approx(alone, abs=1e-6)


def test_an_unreadable_file_keeps_its_row(detector, tmp_path):
    (write_folder(tmp_path, FRESH[:3]) / "001.png").write_bytes(b"")
    np.testing.assert_allclose(detector.score_samples(tmp_path), detector.score_samples(FRESH[:3]) * [1, np.nan, 1])
    assert np.isnan(detector.p_values(tmp_path)[1]) and detector.predict([tmp_path / "001.png"]) == [-1]


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.slow
def test_false_alarms_stay_at_the_rate_even_with_every_image_twice(unfitted, tmp_path, copied):
    rates = []
    for split in range(6):
        folder = write_folder(tmp_path / str(split), images := landscapes(40, seed=10 + split))
        if copied:
            write_folder(folder, images, ".jpg", quality=90)
        detector = clone(unfitted).set_params(false_alarm_rate=0.1).fit(folder)
        assert len(detector.model_.calibration.scores) == 40
        rates.append((detector.predict(landscapes(100, seed=20 + split)) < 0).mean())
    assert 0.01 < np.mean(rates) <= 0.13


def test_fit_says_what_it_found(unfitted, detector, tmp_path, capsys):
    (write_folder(tmp_path, np.concatenate([stripes(1), textures(39)])) / "broken.jpg").write_bytes(b"no")
    found = clone(unfitted).fit(tmp_path)
    assert found.suspects_[0].endswith("000.png") and found.skipped_[0][0].endswith("broken.jpg")
    assert detector.has_up_ and not found.has_up_
    log = capsys.readouterr().err
    assert all(words in log for words in ("images used", "1 skipped", "Left out", "000.png"))


@pytest.mark.slow
def test_twelve_bit_images_keep_their_contrast_through_the_file(unfitted, detector, tmp_path):
    deep = lambda images: np.round(images * (4095 / 255)).astype(np.uint16)  # noqa: E731
    clone(unfitted).fit(deep(landscapes(40))).save(tmp_path / "model")
    np.testing.assert_allclose(
        rotax.load(tmp_path / "model").score_samples(deep(FRESH)), detector.score_samples(FRESH), atol=1e-5
    )


@pytest.mark.slow
def test_quarter_turns_hold_for_pictures_of_any_shape(unfitted):
    detector = clone(unfitted).set_params(invariance="quarter-turns").fit(landscapes(40))
    oblong = landscapes(1, seed=3, side=50)[0, :, :37]
    assert np.ptp(detector.score_samples([np.rot90(oblong, k) for k in range(4)])) < 1e-4


@pytest.mark.parametrize(("invariance", "quarters"), [("shifts", 0), ("shifts-and-turns", 1)])
def test_the_search_finds_a_planted_shift_and_turn(unfitted, invariance, quarters, tmp_path):
    normal = landscapes(20, side=32)
    moved = np.rot90(in_a_corner(normal[:4], 32), quarters, (1, 2))
    plain, searching = clone(unfitted).fit(normal), clone(unfitted).set_params(invariance=invariance).fit(normal)
    searching.save(tmp_path / "model")
    searching = rotax.load(tmp_path / "model")
    assert searching.invariance == invariance
    assert (plain.predict(moved) == -1).all() and (searching.predict(moved) == 1).all()
    assert (searching.predict(stripes(4, side=32)) == -1).all()


@pytest.mark.parametrize("method", ["patch", "auto"])  # To an encoder with random weights, any images are one part.
def test_patches_refuse_a_search_that_could_leave_a_defect_out(unfitted, method):
    with pytest.raises(UserError, match="Choose another invariance"):
        clone(unfitted).set_params(method=method, invariance="shifts").fit(landscapes(20))


def on_a_belt(degrees, seed):
    """Oblong frames of a bar with coloured ends, turned in their true proportions."""
    y, x = np.mgrid[:48, :96] - np.array([23.5, 47.5])[:, None, None]
    frames = []
    for angle, (length, width) in zip(np.radians(degrees), np.random.default_rng(seed).random((99, 2)), strict=False):
        along, across = x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)
        on_bar = (np.abs(along) < 16 + 6 * length) & (np.abs(across) < 4 + 3 * width)
        frames.append(np.where(on_bar[..., None], np.where(along[..., None] > 0, [250, 40, 40], [40, 40, 250]), 90))
        frames[-1][..., 1] += on_bar * len(frames)  # No two are quite the same.
    return np.array(frames, np.uint8)


def test_a_part_that_is_turned_in_an_oblong_frame_scores_as_it_did(unfitted):
    detector = clone(unfitted).set_params(invariance="quarter-turns").fit(on_a_belt([0] * 20, 0), groups="none")
    level, upright = (detector.score_samples(on_a_belt([angle] * 8, 1)) for angle in (0, 90))
    np.testing.assert_allclose(upright, level, atol=1e-5)


def test_one_frame_of_another_size_leaves_the_proportions_alone():
    assert poses.usual_aspect([(30, 60)] * 19 + [(50, 50)]) == 2
    assert poses.usual_aspect([(30, 60), (60, 30), (30, 40)]) == 1


@pytest.mark.parametrize("degrees", [90, 180, 30])
def test_a_turned_copy_of_an_oblong_frame_shows_the_part_in_its_true_shape(degrees):
    level, expected = (resize_all(on_a_belt([angle], 0), 48)[0] for angle in (0, degrees))
    assert (np.abs(poses.turned(level, degrees, aspect=2) - expected.astype(int)) > 80).mean() < 0.005


@pytest.mark.parametrize("method", ["knn", "patch"])
def test_fit_encodes_each_image_once(unfitted, monkeypatch, method):
    """Besides those, a few are encoded at four turns, to see whether they have an "up"."""
    encoded, real = [], extraction.map_over_devices
    monkeypatch.setattr(
        extraction,
        "map_over_devices",
        lambda run, fixed, rows, *rest: encoded.extend(rows) or real(run, fixed, rows, *rest),
    )
    clone(unfitted).set_params(method=method, invariance="none").fit(landscapes(40))
    assert len(encoded) == 40 + 4 * poses.TESTED_IMAGES


@pytest.mark.slow
def test_a_trained_method_calibrates_on_images_it_never_saw_and_has_no_use_for_an_encoder(capsys):
    detector = rotax.Detector("resnet18", method="simclr", budget="smoke", image_size=8).fit(landscapes(35))
    assert "Warning: encoder=resnet18 has no effect" in capsys.readouterr().err
    assert len(detector.model_.calibration.scores) == 19 and len(detector.model_.fitted["bank"]) == 16


@pytest.mark.parametrize(
    ("settings", "images", "message"),
    [
        ({"method": "ocsvm", "encoder": "dinov2-small", "weights": None}, landscapes(18), "at least 19"),
        ({"false_alarm_rate": 5}, FRESH, "between 0 and 1"),
        ({"encoder": "clip"}, FRESH, "Unknown encoder"),
        ({"invariance": "flips"}, FRESH, "Unknown invariance"),
        ({"image_size": 0}, FRESH, "from 8 to 1024"),
        ({}, FRESH.transpose(0, 3, 1, 2), "channels last"),
    ],
)
def test_bad_input_is_refused(unfitted, settings, images, message):
    with pytest.raises(UserError, match=message):
        clone(unfitted).set_params(**settings).fit(images)


@pytest.mark.slow
def test_the_file_is_enough(unfitted, resnet_weights, tmp_path):
    weights = shutil.copy(resnet_weights, tmp_path / "weights")
    detector = clone(unfitted).set_params(weights=weights).fit(landscapes(40))
    detector.save(tmp_path / "model")
    weights.unlink()
    loaded = rotax.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.p_values(FRESH), detector.p_values(FRESH))
    assert loaded.threshold_ == detector.threshold_ and loaded.encoder == "resnet18"


def flip(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "is truncated"),
        (lambda content: content[:200], "is truncated"),
        (lambda content: flip(content, len(content) // 2), "altered"),
        (lambda content: content.replace(b'rate\\": 0.05', b'rate\\": 0.95'), "altered"),
        (lambda content: b"", "not a rotax model"),
        (lambda content: safetensors.numpy.save({"a": np.zeros(3)}), "not a rotax model"),
        (lambda content: safetensors.numpy.save({}, {"rotax": json.dumps({"format": 99})}), "newer rotax"),
    ],
)
def test_a_bad_model_file_is_refused_saying_why(detector, tmp_path, damage, message):
    detector.save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        rotax.load(path)


@pytest.mark.slow
def test_the_transformation_estimator_names_the_turn(resnet_weights):
    estimator = rotax.TransformationEstimator(encoder="resnet18", image_size=32, weights=resnet_weights)
    with pytest.raises(NotFittedError):
        estimator.predict_proba(FRESH)
    estimator = clone(estimator).fit(landscapes(60))
    pickled = pickle.dumps(estimator)
    assert len(pickled) < 100_000 and pickle.dumps(SETS)
    estimator = pickle.loads(pickled)
    upright, turned = (estimator.predict_proba(np.rot90(FRESH, k, (1, 2))) for k in (0, 1))
    assert (upright.argmax(axis=1) == 0).all() and estimator.held_out_proba_.shape == (60, 4)
    np.testing.assert_allclose(turned, np.roll(upright, -1, axis=1), atol=1e-5)
    np.testing.assert_allclose(upright.sum(axis=1), 1, rtol=1e-5)
