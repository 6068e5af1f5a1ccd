"""Learning on the line: more good parts, false alarms, and known defects."""

import copy
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

import rotax
from rotax.cli import main
from rotax.detector import banks, fitting, grouping, poses, recalibration
from rotax.detector.updating import changes
from rotax.errors import UserError
from rotax.images.sources import ImageSource
from rotax.scoring import extraction
from tests.pictures import flawed, frames, landscapes, parts, scenes, stripes, write_folder

METHODS = ("knn", "patch", "auto")


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", method="knn", image_size=32, weights=resnet_weights, invariance="none")


@pytest.fixture(scope="module")
def fitted_once(unfitted):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(fitting, "_shows_one_part", lambda *_: False)
        return {method: clone(unfitted).set_params(method=method).fit(landscapes(40)) for method in METHODS}


@pytest.fixture(params=METHODS)
def detector(fitted_once, request, monkeypatch):
    monkeypatch.setattr(fitting, "_shows_one_part", lambda *_: False)
    return copy.copy(fitted_once[request.param])


@pytest.fixture
def knn(fitted_once):
    return copy.copy(fitted_once["knn"])


def reloaded(detector, folder):
    detector.save(folder / "model.rotax")
    return rotax.load(folder / "model.rotax")


def test_it_encodes_only_the_new_images_and_ends_as_one_fit_would(unfitted, detector, tmp_path, monkeypatch):
    images = landscapes(40)
    grown = reloaded(clone(detector).partial_fit(images[:20]), tmp_path)
    encoded, real = [], extraction.map_over_devices
    monkeypatch.setattr(extraction, "map_over_devices", lambda *given: encoded.extend(given[2]) or real(*given))
    grown.partial_fit(images[20:])
    assert len(encoded) == 20 and grown.model_.history.record.names == detector.model_.history.record.names
    new = landscapes(8, seed=1)
    np.testing.assert_allclose(grown.score_samples(new), detector.score_samples(new), atol=1e-5)
    np.testing.assert_allclose(grown.model_.calibration.scores, detector.model_.calibration.scores, atol=1e-5)


def test_a_bank_of_patches_keeps_its_size_and_each_fold_s_stays_without_that_fold(unfitted, tmp_path, monkeypatch):
    monkeypatch.setattr(banks, "BANK_PATCHES", 120)
    detector = clone(unfitted).set_params(method="patch", drop_suspects=False).fit(scenes(20), groups="none")
    for seed, count in enumerate((10, 10, 20), 1):
        model = reloaded(detector.partial_fit(scenes(count, seed), groups="none"), tmp_path).model_
        assert len(model.fitted["bank"]) == 120
    stored = banks.memory_of(model)[banks.PATCHES]
    for number, fold in enumerate(banks.folds_of(model, model.history.record.groups), 1):
        assert set(stored.owners[stored.ranks[:, number] != banks.ABSENT]) == set(np.flatnonzero(~fold))


@pytest.mark.slow
def test_turned_copies_are_as_many_as_in_one_fit(unfitted, monkeypatch):
    monkeypatch.setattr(poses, "ENOUGH_IMAGES", 40)
    monkeypatch.setattr(poses, "measure", lambda *_, known: [poses.HALF_TURN])
    detector = clone(unfitted).set_params(invariance="auto").fit(scenes(20), groups="none")
    for seed, size in enumerate((40, 40, 50), 1):
        assert detector.partial_fit(scenes(10, seed), groups="none").model_.fitted["bank"].shape[1] == size


@pytest.mark.parametrize("groups", ["auto", "none"])
@pytest.mark.slow
def test_a_repeat_counts_once_even_beyond_the_gallery(unfitted, groups, monkeypatch, capsys):
    monkeypatch.setattr(fitting, "MOST_IN_GALLERY", 5)
    images = landscapes(24)
    detector = clone(unfitted).fit(images[:20], groups=groups)
    assert grouping.is_seen(detector.model_, images).tolist() == [True] * 20 + [False] * 4
    assert len(detector.partial_fit(np.concatenate([images, images]), groups=groups).model_.calibration.scores) == 24
    assert "Passed over 40 image(s)" in capsys.readouterr().err


@pytest.mark.slow
def test_new_frames_join_their_scene_and_parts_on_a_belt_stay_distinct(unfitted, knn):
    assert len(knn.partial_fit(frames(landscapes(40)[:3], 1, shake=0.01, noise=1)).model_.calibration.scores) == 40
    belt = frames(parts(1), 30, shake=0.1)
    detector = clone(unfitted).set_params(image_size=64).fit(belt[:20])
    assert len(detector.partial_fit(belt[20:]).model_.calibration.scores) == 30


@pytest.mark.slow
def test_it_joins_the_user_s_groups_by_label(unfitted, tmp_path):
    images = landscapes(26)
    grown = reloaded(clone(unfitted).fit(images[:20], groups=range(20)), tmp_path)
    grown.partial_fit(images[20:23], groups=[3, "new", 19]).partial_fit(images[23:24], groups=["new"])
    assert grown.partial_fit(images[24:], groups="none").model_.history.record.groups[20:].tolist() == [
        3,
        20,
        19,
        20,
        21,
        22,
    ]


@pytest.mark.slow
def test_earlier_images_keep_the_score_of_their_best_turn(unfitted):
    images = np.concatenate([np.rot90(landscapes(1, seed=1), 1, (1, 2)), landscapes(23)])
    detector = clone(unfitted).set_params(invariance="quarter-turns").fit(images[:20]).partial_fit(images[20:])
    assert not detector.suspects_
    assert clone(unfitted).fit(images).suspects_ == ["0"], "Unturned, the first image would score far lower."


def test_false_alarms_pass_from_then_on_and_leave_the_threshold_alone(detector, tmp_path, capsys):
    false_alarms, before = landscapes(3, seed=1)[..., ::-1][:1].repeat(2, axis=0), detector.model_
    assert (detector.predict(false_alarms) == -1).all()
    taught = reloaded(detector.partial_fit(false_alarms, calibrate=False), tmp_path)
    assert "Warning" not in capsys.readouterr().err
    np.testing.assert_array_equal(taught.model_.calibration.scores, before.calibration.scores)
    for _ in range(2):
        assert (taught.predict(false_alarms) == 1).all() and (taught.predict(stripes(5)) == -1).all()
        taught.partial_fit(landscapes(10, seed=2))
    assert len(taught.model_.calibration.scores) == 50


def test_mostly_flagged_images_are_no_fair_sample_even_once_they_are_taught(knn):
    before = knn.partial_fit(landscapes(10, seed=2)).model_
    with pytest.raises(UserError, match=r"flags 3 of these 3.*--false-alarms"):
        knn.partial_fit(flawed(3, 1))
    assert knn.model_ is before
    with pytest.raises(UserError, match="flags 3 of these 3"):
        knn.partial_fit(flawed(3, 1), calibrate=False).partial_fit(flawed(3, 1))


def test_the_earlier_model_is_tried_on_the_defects_that_come_with_an_update(knn):
    earlier, defect = knn.model_, flawed(1, 1)
    knn.partial_fit(defect, [-1])
    assert changes(earlier, knn.model_).endswith("Known defects caught: 1 of 1 (before: 1 of 1).")


def test_a_saved_copy_of_a_known_defect_is_never_learnt_and_is_forgotten(unfitted, knn, tmp_path):
    defect = flawed(1, 1)
    copies = write_folder(tmp_path, defect, ".jpg", quality=92)
    fitted = clone(unfitted).set_params(drop_suspects=False).fit([*landscapes(20), copies, *defect], [1] * 21 + [-1])
    assert len(fitted.model_.history.record.names) == 20
    assert knn.partial_fit(copies, calibrate=False).partial_fit(defect, [-1]).predict(defect) == [-1]


def test_an_int8_file_is_not_calibrated_on_known_defects(knn):
    model = knn.partial_fit(flawed(2, 1), [-1, -1]).model_
    images = ImageSource.of(np.concatenate([flawed(2, 1), landscapes(20, seed=7)]))
    kept, _ = recalibration._unseen_images(model, images, None)
    assert kept.names == images.names[2:]


def test_known_defects_are_kept_and_never_learnt(detector, tmp_path, capsys):
    defects = np.concatenate([flawed(3, 1), landscapes(1, seed=5)])
    scores, threshold = detector.score_samples(defects), detector.threshold_
    at_once = clone(detector).fit(np.concatenate([landscapes(40), defects]), [1] * 40 + [-1] * 4)
    for each in (at_once, detector.partial_fit(defects, [-1] * 4).partial_fit(defects[:1], [-1])):
        each = reloaded(each, tmp_path)
        np.testing.assert_array_equal(each.score_samples(defects), scores)
        assert each.threshold_ == threshold
        assert each.known_defects_ == [("40", True), ("41", True), ("42", True), ("43", False)]
    assert capsys.readouterr().err.lower().count("known defects caught: 3 of 4") == 3
    detector.partial_fit(np.concatenate([defects[:1], landscapes(5, seed=2)]))
    assert len(detector.model_.calibration.scores) == 45 and "also known defects" in capsys.readouterr().err


def test_a_defect_that_was_learnt_as_normal_is_forgotten(detector):
    defect = flawed(1, 1)
    assert detector.partial_fit(defect, calibrate=False).predict(defect) == [1]
    assert detector.partial_fit(defect, [-1]).predict(defect) == [-1]
    assert (
        len(detector.partial_fit(landscapes(40)[:1], [-1]).partial_fit(landscapes(2, 3)).model_.calibration.scores)
        == 41
    )


@pytest.mark.slow
def test_good_images_make_up_for_a_forgotten_one(unfitted):
    images = landscapes(21)
    detector = clone(unfitted).fit(images[:19])
    with pytest.raises(UserError, match="needs 19 distinct"):
        detector.partial_fit(images[:1], [-1])
    assert len(detector.partial_fit(images[[0, 19, 20]], [-1, 1, 1]).model_.calibration.scores) == 20


def test_a_false_alarm_that_is_flagged_again_can_be_taught_again(knn):
    taught = knn.partial_fit(stripes(1), calibrate=False).model_
    knn.model_ = banks.with_memory(taught, banks.without(banks.memory_of(taught), np.arange(41) == 40))
    assert knn.predict(stripes(1)) == [-1] and knn.partial_fit(stripes(1), calibrate=False).predict(stripes(1)) == [1]


def test_new_twins_that_the_pixels_miss_count_once(knn, monkeypatch):
    monkeypatch.setattr(grouping, "by_pixels", lambda pictures, *_: np.arange(len(pictures)))
    images = landscapes(3, seed=1)
    twins = images.copy()
    twins[:, 0, 0] += 1
    assert len(knn.partial_fit(np.concatenate([images, twins])).model_.calibration.scores) == 43


def test_labels_are_all_alike_or_else_plus_and_minus_one(knn):
    assert len(knn.partial_fit(landscapes(4, seed=1), [0] * 4).model_.calibration.scores) == 44
    with pytest.raises(UserError, match="labels 0, 1"):
        knn.partial_fit(landscapes(4, seed=2), [0, 1, 0, 1])
    with pytest.raises(UserError, match="a label for each of the 4"):
        knn.partial_fit(landscapes(4, seed=3), [1, -1])
    with pytest.raises(UserError, match="Every image has the label -1"):
        knn.fit(landscapes(20), [-1] * 20)


def test_calls_from_several_threads_all_count(knn):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(knn.partial_fit, [landscapes(4, seed) for seed in (1, 2, 3)]))
    assert knn.model_.history.record.names == [str(number) for number in range(52)]


def test_more_images_reach_a_lower_rate_and_too_few_change_nothing(knn, tmp_path):
    before = knn.set_params(false_alarm_rate=0.02, drop_suspects=True).model_
    with pytest.raises(UserError, match="needs 49 distinct"):
        knn.partial_fit(landscapes(2, seed=1))
    assert knn.model_ is before
    loaded = reloaded(knn.partial_fit(landscapes(15, seed=1)), tmp_path)
    assert loaded.false_alarm_rate == 0.02 and loaded.drop_suspects


def test_the_command_writes_a_new_model_and_says_what_changed(knn, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    knn.save("old.rotax")
    earlier = (tmp_path / "old.rotax").read_bytes()
    for name, images in {"good": landscapes(6, seed=1), "odd": stripes(1), "bad": flawed(2, 1)}.items():
        write_folder(tmp_path / name, images)
    main(["update", "old.rotax", "--good", "good", "--false-alarms", "odd", "--defects", "bad", "--out", "new.rotax"])
    new = rotax.load("new.rotax")
    assert capsys.readouterr().out == (
        "new.rotax: Added 6 good image(s) and 1 false alarm(s). "
        f"Threshold: {knn.threshold_:.6g} -> {new.threshold_:.6g}. Known defects caught: 2 of 2 (before: 2 of 2).\n"
    )
    assert new.predict("odd") == [1] and (tmp_path / "old.rotax").read_bytes() == earlier

    main(
        shlex.split(
            "update old.rotax --good good --groups folders --false-alarm-rate 0.1 --drop-suspects --out 2.rotax"
        )
    )
    other = rotax.load("2.rotax")
    assert (len(other.groups_[-1]), other.false_alarm_rate, other.drop_suspects) == (6, 0.1, True)

    (tmp_path / "broken.png").touch()
    write_folder(tmp_path / "scenes", scenes(20))
    main(shlex.split("fit scenes --method ocsvm --image-size 8 --defects bad --defects odd --out svm.rotax"))
    assert len(rotax.load("svm.rotax").known_defects_) == 3 and "known defects caught" in capsys.readouterr().out
    written = (tmp_path / "new.rotax").read_bytes()
    for words, cause in {
        "old.rotax --out new.rotax": "no images to learn from",
        "old.rotax --good broken.png --out new.rotax": "needs at least 1 readable",
        "old.rotax --good good --out old.rotax": "already an input",
        "old.rotax --defects bad --drop-suspects --out new.rotax": "needs --good",
        "svm.rotax --good good --out new.rotax": "ocsvm cannot learn",
    }.items():
        with pytest.raises(SystemExit, match="2"):
            main(["update", *words.split()])
        assert cause in capsys.readouterr().err and (tmp_path / "new.rotax").read_bytes() == written
