"""With no option given: the choice of terms, a camera that moves, count and place, suspects, and few images."""

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage, stats
from sklearn.base import clone

import rotax
from rotax.detector import banks, calibration, fitting, poses
from rotax.errors import UserError
from rotax.images.resizing import resize_all
from rotax.methods import auto, neighbours
from rotax.scoring import lens, registration
from rotax.scoring.training_record import TrainingRecord
from tests.pictures import flawed, keys, landscapes, scenes, stripes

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


@pytest.mark.parametrize(("aspect", "unseen_rows"), [(1.0, 16), (2.0, 20)])  # A tilt moves a wide frame's ends further.
def test_a_planted_pose_is_found_and_undone(aspect, unseen_rows, rng):
    pattern = ndimage.gaussian_filter(rng.uniform(0, 255, (128, int(128 * aspect), 3)), (3, 3 * aspect, 0))
    frames = (128 + 8 * (pattern - 128) + rng.normal(0, 2, (4, *pattern.shape))).clip(0, 255).astype(np.uint8)
    usual = resize_all(frames, 128)
    layout = registration.find_layout(usual, aspect)
    moved = ndimage.shift(ndimage.rotate(frames[0], 5, reshape=False, mode="nearest"), (6, -3, 0), mode="nearest")
    undone, pose = jax.jit(registration.in_usual_view)(layout, resize_all(moved[None], 128)[0])
    assert (np.abs(pose - np.array([6 / 128, -3 / 128 / aspect, 5])) < [0.004, 0.004, 0.4]).all()
    assert np.abs(undone - usual[0].astype(float))[unseen_rows:-unseen_rows, 16:-16].mean() < 4
    strip, mesh = usual[:, :1].repeat(128, axis=1), np.tile(usual[:, :10, :10], (1, 13, 13, 1))[:, :128, :128]
    noise, mixed = rng.integers(256, size=usual.shape, dtype=np.uint8), np.concatenate([usual[:3], usual[3:, ::-1]])
    for images in (noise, mixed, strip, mesh):
        assert registration.find_layout(images, aspect) is None


def test_a_wide_frame_has_a_layout_though_stretching_draws_its_edges_out(rng):
    pattern = ndimage.gaussian_filter(rng.uniform(0, 255, (64, 128)), (5, 3))
    frames = (128 + 8 * (pattern - 128))[..., None] + rng.normal(0, 1, (4, 64, 128, 3))
    assert registration.find_layout(resize_all(frames.clip(0, 255).astype(np.uint8), 128), 2.0)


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


@pytest.mark.parametrize("size", [(64, 64), (96, 64)])
def test_a_loose_part_is_seen_in_one_pose_and_a_texture_gets_no_lens(size, noise):
    images = resize_all(keys(8, size=size), 64)
    found = lens.find_lens(images[:4], size[0] / size[1])
    is_on_key = np.array([jax.jit(lens.in_usual_view)(found, image)[0][..., 0] > 120 for image in images])
    assert (is_on_key != is_on_key[0]).mean(axis=(1, 2)).max() < 0.06 and is_on_key.mean() > 0.15
    turned_stripes = [ndimage.rotate(stripes(1, side=128)[0], 40 * step, reshape=False) for step in range(4)]
    for textures in (noise(4, 64, 64, 3), np.array(turned_stripes)[:, 32:96, 32:96]):
        assert lens.find_lens(textures, 1) is None


def test_a_mark_on_a_loose_part_or_beside_it_is_flagged_where_it_lies(unfitted, tmp_path, monkeypatch):
    monkeypatch.setattr(poses, "ENOUGH_IMAGES", 0)
    monkeypatch.setattr(poses, "measure", lambda *_, known: known)
    clone(unfitted).set_params(image_size=64).fit(keys(30), groups="none").save(tmp_path / "m")
    detector = rotax.load(tmp_path / "m")
    assert "lens" in detector.model_.variables and flagged(detector, keys(20, 1)) <= 0.25
    on_it = keys(6, 2, mark=(-10, 0))
    assert flagged(detector, on_it) == 1 and flagged(detector, np.maximum(keys(6, 3), keys(6, 4))) == 1
    for image, heat in zip(on_it, detector.anomaly_maps(on_it), strict=True):
        mark, hottest = np.argwhere(image[..., 0] > 2.0 * image[..., 1]), np.argwhere(heat > 0.9 * heat.max())
        np.testing.assert_allclose(hottest.mean(axis=0), mark.mean(axis=0), atol=6)


@pytest.mark.parametrize("angles", [(0, 360), (-5, 5)])
def test_a_part_anywhere_in_a_wide_frame_must_be_there_and_may_turn_as_good_ones_do(unfitted, angles, monkeypatch):
    monkeypatch.setattr(poses, "ENOUGH_IMAGES", 40)

    def frames(count, seed, angles=angles):
        return keys(count, seed, size=(128, 64), angles=angles, reach=(40, 7))

    detector = clone(unfitted).set_params(image_size=64).fit(frames(30, 0), groups="none")
    assert flagged(detector, frames(20, 1)) <= 0.25 and flagged(detector, np.full_like(frames(1, 0), 60)) == 1
    turned_flagged, may_turn = flagged(detector, frames(10, 2, (90, 200))), angles == (0, 360)
    assert poses.ANY_ANGLE in detector.tolerated_ if may_turn else not detector.tolerated_
    assert turned_flagged <= 0.3 if may_turn else turned_flagged == 1


def test_a_turned_copy_keeps_a_part_that_lay_far_out_and_a_rail_gets_no_lens():
    images = resize_all(keys(24, size=(128, 64), reach=(40, 7)), 64)
    copies, origins = poses.turned_copies(
        lens.near_middle(lens.find_lens(images, 2), images), poses.EVERY_TURN, 24, 2, 0
    )
    np.testing.assert_allclose(*((each > 120).sum(axis=(1, 2, 3)) for each in (copies, images[origins])), rtol=0.15)
    images[:, :2] = images[:, 4:6] = images[:, -6:-4] = images[:, -2:] = 255
    assert lens.find_lens(images, 2) is None


def test_a_stray_file_of_another_size_leaves_the_camera_known(unfitted):
    detector = clone(unfitted).set_params(method="knn").fit([*landscapes(30), *stripes(1, side=20)])
    assert "30" in detector.suspects_ and not detector.inspect(landscapes(1, seed=1, side=20))[0].verdict


def test_an_image_scores_the_same_from_its_worst_patches_as_from_all(unfitted):
    model = clone(unfitted).set_params(image_size=96, invariance="none").fit(boards(12, 0), groups="none").model_
    record = model.history.record
    assert record.worst_patches.shape[1] < 12 * 12 / 2
    again = calibration._scored_again(model, banks.memory_of(model), record, ~record.left_out)
    np.testing.assert_allclose(again.normality, record.normality, atol=1e-5)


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


def without_suspects(normality):
    record = TrainingRecord.unscored([""] * len(normality), np.arange(len(normality)))._replace(normality=normality)
    return calibration._in_rounds(lambda record: record, record._replace(drops_suspects=True))


@pytest.mark.parametrize("count", [20, 30, 38])
def test_a_good_image_that_is_left_out_of_a_small_set_hardly_raises_the_false_alarms(count, rng):
    records = [without_suspects(-rng.lognormal(0, 0.4, count)) for _ in range(400)]
    with_suspects = [record for record in records if record.left_out.any()]
    rates = stats.lognorm(0.4).sf([-record.calibration(0.05).threshold for record in with_suspects])
    assert len(rates) > 30 and rates.mean() < 0.035


def test_gross_defects_set_no_threshold_and_the_good_images_among_many_suspects_still_count(rng):
    assert without_suspects(np.append(rng.standard_normal(29), -50)).calibration(0.05).threshold > -12
    dirty = [np.append(-rng.lognormal(0, 0.3, 300), -rng.uniform(4, 9, 33)) for _ in range(40)]
    rates = stats.lognorm(0.3).sf([-without_suspects(scores).calibration(0.05).threshold for scores in dirty])
    assert 0.03 < rates.mean() < 0.07


def test_gross_defects_do_not_cost_a_long_tail_of_good_images_its_rate(rng):
    dirty = [np.append(-rng.lognormal(0, 0.5, 200), -rng.uniform(20, 30, 22)) for _ in range(40)]
    rates = stats.lognorm(0.5).sf([-without_suspects(scores).calibration(0.05).threshold for scores in dirty])
    assert 0.03 < rates.mean() < 0.07


def test_a_long_tail_that_is_taken_for_defects_keeps_its_rate():
    usual, tail = stats.norm.ppf(np.linspace(0.01, 0.99, 160)), -np.geomspace(3.2, 8, 13)
    record = without_suspects(np.append(usual, tail))
    assert record.left_out.sum() > 10
    assert (record.normality < record.calibration(0.05).threshold).mean() < 0.07


def test_a_mild_suspect_counts_for_its_group_as_it_would_alone():
    normality = np.append(stats.norm.ppf(np.linspace(0.02, 0.98, 30)), [-3.5, -20, -21, -22])
    alone = without_suspects(normality)
    in_a_burst = alone._replace(groups=np.append(np.arange(30), [0, 30, 31, 32]))
    assert alone.left_out[30:].all()
    assert in_a_burst.calibration(0.05).threshold == alone.calibration(0.05).threshold == -3.5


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


def test_another_number_of_images_compiles_only_their_terms_tails(unfitted, as_photos, caplog):
    detector = clone(unfitted).fit(scenes(20))
    detector.inspect(scenes(2, seed=1))
    with jax.log_compiles():
        detector.inspect(scenes(13, seed=2))
    assert caplog.text.count("Compiling") <= 2


@pytest.mark.parametrize(("method", "invariance"), [("auto", "shifts"), ("patch", "quarter-turns")])
def test_an_update_raises_the_first_images_scores_under_a_search_too(unfitted, as_photos, method, invariance):
    images, detector = scenes(40), clone(unfitted).set_params(method=method, invariance=invariance, drop_suspects=False)
    at_once = detector.fit(images, groups="none").model_.record.normality
    in_two = detector.fit(images[:4], groups="none").partial_fit(images[4:], groups="none").model_.record.normality
    assert in_two[:4].mean() == pytest.approx(at_once[:4].mean(), abs=float(at_once.std()) / 2)


def test_an_update_scores_earlier_images_at_least_as_given_and_at_most_at_their_best_window(unfitted):
    images, plain = scenes(40), clone(unfitted).set_params(method="knn", drop_suspects=False)
    searching = clone(plain).set_params(invariance="shifts")
    as_given, at_best = (each.fit(images, groups="none").model_.record.normality for each in (plain, searching))
    in_two = searching.fit(images[:4], groups="none").partial_fit(images[4:], groups="none").model_.record.normality
    assert (as_given - 1e-6 <= in_two).all() and (in_two <= at_best + 1e-6).all() and (in_two > as_given + 1e-3).any()


def test_images_whose_worst_patches_were_not_stored_keep_their_scores(unfitted):
    images = scenes(40)
    detector = clone(unfitted).set_params(method="patch", invariance="quarter-turns", drop_suspects=False)
    model = detector.fit(images[:4], groups="none").model_
    detector.model_ = model.with_record(worst_patches=None, worst_places=None)
    updated = detector.partial_fit(images[4:], groups="none").model_
    np.testing.assert_array_equal(updated.record.normality[:4], model.record.normality)


def test_a_method_without_a_bank_searches_the_turns_that_its_images_contain():
    upright = landscapes(40)
    turned = np.stack([np.rot90(image, row % 4) for row, image in enumerate(upright)])
    searching, plain = (rotax.Detector(method="ocsvm", invariance="auto").fit(images) for images in (turned, upright))
    new = landscapes(4, seed=1)
    sideways = np.rot90(new, axes=(1, 2))
    assert poses.QUARTER_TURNS in searching.tolerated_ and not plain.tolerated_
    np.testing.assert_allclose(searching.score_samples(sideways), searching.score_samples(new), rtol=1e-5)
    assert plain.score_samples(sideways).max() < plain.score_samples(new).min()
