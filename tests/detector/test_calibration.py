"""The promised false-alarm rate, and what `fit` says where the images cannot support it."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import rotax
from rotax.detector import calibration, grouping
from rotax.detector.scenes import scene_groups
from rotax.errors import UserError
from rotax.images.resizing import resize_all
from rotax.scoring import extraction
from tests.pictures import frames, landscapes, scenes, stripes, write_folder


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", image_size=32, weights=resnet_weights)


def parts(count, seed=0):
    """One kind of part, each with a few faint marks of its own."""
    y, x = np.mgrid[:64, :64]
    marks = resize_all(np.random.default_rng(seed).integers(40, size=(count, 16, 16, 3), dtype=np.uint8), 64)[..., 0]
    return np.where(np.hypot(x - 32, y - 32) < 22, 170 + marks, 40).astype(np.uint8)[..., None].repeat(3, axis=-1)


def resaved(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("length", [2, 45])
@pytest.mark.parametrize("make", [parts, scenes])
def test_bursts_of_any_length_are_one_scene_each(make, length):
    assert scene_groups(frames(make(6), length)).tolist() == np.arange(6).repeat(length).tolist()


def test_one_long_stall_among_single_images_is_one_scene():
    images = np.concatenate([scenes(20), frames(scenes(1, seed=1), 300)])
    assert scene_groups(images).tolist() == [*range(20), *[20] * 300]


def test_copies_are_grouped_and_parts_on_a_belt_are_not():
    images = frames(parts(30), 1, shake=0.05)
    darker = (0.75 * images[2]).astype(np.uint8)
    copies = [images[0], resaved(images[1]), darker, np.rot90(images[3]), images[4, ::-1]]
    assert scene_groups(np.concatenate([images, copies]), any_pose=True).tolist() == [*range(30), *range(5)]
    two_kinds = np.concatenate([parts(10), 255 - parts(10, seed=1), stripes(1, side=64)])
    assert scene_groups(two_kinds).max() == 20


def test_a_blank_frame_is_no_other_scene():
    blank = np.zeros((1, 32, 32, 3), np.uint8)
    assert scene_groups(np.concatenate([blank, scenes(12), blank + 9])).tolist() == [*range(13), 0]


def test_flawless_parts_that_only_lie_elsewhere_are_distinct_with_a_warning(capsys):
    one = parts(1)
    assert grouping.by_pixels(frames(one, 30, shake=0.1)).max() == 29
    assert "holds for that part alone" in capsys.readouterr().err
    assert grouping.by_pixels(frames(one, 30)).max() == 0


def test_false_alarms_hold_when_fitted_on_bursts(unfitted):
    detector = clone(unfitted).set_params(false_alarm_rate=0.1).fit(frames(scenes(24), 32))
    assert [len(group) for group in detector.groups_] == [32] * 24
    assert (detector.predict(frames(scenes(100, seed=1), 1)) < 0).mean() < 0.2


def test_too_few_scenes_are_refused_unless_the_user_knows_better(unfitted, tmp_path):
    for index, scene in enumerate(scenes(5)):
        write_folder(tmp_path / f"part{index}", frames(scene[None], 8, seed=index))
    with pytest.raises(UserError, match=r"there are 5 once duplicates.*8 show the scene of .*part0.*--groups"):
        clone(unfitted).fit(tmp_path)
    with pytest.raises(UserError, match="there are 5 groups"):
        clone(unfitted).fit(tmp_path, groups="folders")
    assert len(clone(unfitted).fit(tmp_path, groups="none").model_.calibration) == 40
    assert len(clone(unfitted).fit(tmp_path, groups=[f"lot {row // 2}" for row in range(40)]).groups_) == 20
    with pytest.raises(UserError, match="a label for each of the 40"):
        clone(unfitted).fit(tmp_path, groups=[1, 2])


def test_a_slow_pan_and_tight_clusters_get_a_warning(rng, capsys):
    pan, clusters = rng.standard_normal((60, 16)).cumsum(axis=0), rng.standard_normal((4, 16))[rng.integers(4, size=60)]
    for descriptors, words in ((pan, "frames of a video"), (clusters + 0.01 * rng.random((60, 16)), "near twin")):
        grouping.warn_of_dependence(np.arange(60), descriptors)
        assert words in capsys.readouterr().err
    grouping.warn_of_dependence(np.arange(60), rng.standard_normal((60, 16)))
    assert not capsys.readouterr().err


def flawed(count, seed):
    images = landscapes(count, seed)
    images[:, 4:28, 4:28] = scenes(count, seed, side=24)
    return images


@pytest.mark.parametrize("method", ["knn", "patch"])
def test_fit_predict_judges_each_image_by_the_others(unfitted, method, tmp_path):
    (write_folder(tmp_path, np.concatenate([landscapes(60), flawed(2, 1)])) / "zz.png").touch()
    labels = clone(unfitted).set_params(method=method, invariance="none").fit_predict(tmp_path)
    assert labels.tolist() == [1] * 60 + [-1] * 3


def test_fit_predict_of_a_method_that_trains_never_judges_an_image_that_its_network_saw(monkeypatch):
    unseen, real = [], calibration._trained_without
    monkeypatch.setattr(calibration, "_trained_without", lambda *given: unseen.append(given[2]) or real(*given))
    labels = rotax.Detector(method="simclr", budget="smoke", image_size=8).fit_predict(landscapes(35))
    assert len(unseen) == 3 and np.any(unseen, axis=0).all() and set(labels) <= {1, -1} and labels.mean() > 0.5


def test_leaving_the_suspects_out_brings_recall_back(unfitted):
    images, new = np.concatenate([landscapes(90), flawed(12, 1)]), flawed(30, 2)
    kept, dropped = (clone(unfitted).set_params(drop_suspects=drop).fit(images) for drop in (False, True))
    assert set(dropped.suspects_) >= {str(row) for row in range(90, 102)} and len(dropped.suspects_) <= 15
    assert (kept.predict(new) < 0).mean() < 0.7 and (dropped.predict(new) < 0).all()
    assert dropped.model_.fitted["bank"].shape[1] == 102 - len(dropped.suspects_)


def test_what_predicts_is_what_is_saved(unfitted, tmp_path):
    (write_folder(tmp_path / "good", np.concatenate([stripes(1), landscapes(39)])) / "broken.png").touch()
    detector, new = clone(unfitted).fit(tmp_path / "good"), landscapes(60, seed=1)

    def flagged():
        detector.save(tmp_path / "model")
        loaded = rotax.load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.predict(new), detector.predict(new))
        for name in ("threshold_", "offset_", "suspects_", "skipped_", "has_up_", "groups_", "false_alarm_rate"):
            assert getattr(loaded, name) == getattr(detector, name)
        return (detector.predict(new) < 0).mean()

    assert flagged() < 0.15 and detector.suspects_ and detector.skipped_
    detector.set_params(false_alarm_rate=0.5)
    assert 0.3 < flagged() < 0.7
    detector.threshold_ = 2
    assert flagged() == 1
    with pytest.raises(UserError, match=r"needs 99 distinct.*lowest rate is 0.0244"):
        detector.set_params(false_alarm_rate=0.01).predict(new)


@pytest.mark.parametrize("method", ["knn", "patch"])
def test_partial_fit_encodes_only_the_new_images_and_ends_as_one_fit_would(unfitted, method, tmp_path, monkeypatch):
    unfitted, images = clone(unfitted).set_params(method=method, invariance="none"), landscapes(50)
    whole = clone(unfitted).fit(images)
    clone(unfitted).partial_fit(images[:20]).save(tmp_path / "model")
    encoded, real = [], extraction.map_over_devices
    monkeypatch.setattr(extraction, "map_over_devices", lambda *given: encoded.extend(given[2]) or real(*given))
    grown = rotax.load(tmp_path / "model").partial_fit(images[20:])
    assert len(encoded) == 30
    new = landscapes(8, seed=1)
    np.testing.assert_allclose(grown.score_samples(new), whole.score_samples(new), atol=1e-5)
    np.testing.assert_allclose(grown.model_.calibration, whole.model_.calibration, atol=1e-4)
    assert len(grown.partial_fit(images[:10]).model_.calibration) == 50, "Images given twice count once."


def test_partial_fit_joins_the_user_s_groups_by_label(unfitted, tmp_path):
    images = landscapes(24)
    clone(unfitted).fit(images[:20], groups=range(20)).save(tmp_path / "model")
    grown = rotax.load(tmp_path / "model").partial_fit(images[20:23], groups=[3, "new", 19])
    assert grown.partial_fit(images[23:], groups=["new"]).model_.record.groups[20:].tolist() == [3, 20, 19, 20]
    assert len(grown.partial_fit(images[:2], groups="none").model_.calibration) == 23


def test_partial_fit_keeps_what_viewpoint_search_gave_the_earlier_images(unfitted):
    images = np.stack([np.rot90(image, turns) for turns, image in enumerate(landscapes(24))])
    detector = clone(unfitted).set_params(invariance="quarter-turns").fit(images[:20])
    before = detector.model_.record.normality
    assert (detector.partial_fit(images[20:]).model_.record.normality[:20] >= before).all()


def test_partial_fit_says_where_it_does_not_apply():
    with pytest.raises(UserError, match="for knn and patch"):
        rotax.Detector(method="csi").partial_fit(landscapes(40))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda images: images, ["horizontal flip"]),
        (lambda images: np.where(np.arange(32)[:, None] > 24, 0, images), []),
        (lambda images: np.stack([np.rot90(it, k) for k, it in enumerate(images)]), ["quarter turns", "half turn"]),
    ],
    ids=["level", "lopsided", "turned"],
)
def test_auto_tolerates_just_the_poses_that_the_images_contain(unfitted, make, expected, capsys):
    images = make(landscapes(24))
    detector = clone(unfitted).set_params(method="patch").fit(images)
    tolerated = [pose for pose in detector.tolerated_ if "flip" not in pose or "quarter turns" not in expected]
    assert tolerated == expected and "fit the set as well afterwards" in capsys.readouterr().err
    turned = detector.predict(np.rot90(make(landscapes(16, seed=1)), 1, (1, 2)))
    assert (turned == 1).mean() > 0.7 if "quarter turns" in expected else (turned == -1).all()
