"""The promised false-alarm rate, and what `fit` says where the images cannot support it."""

import numpy as np
import pytest
from sklearn.base import clone

import rotax
from rotax.detector import banks, calibration, findings, grouping
from rotax.errors import UserError
from rotax.images.sameness import digests_of
from rotax.methods import neighbours
from rotax.model import Model, Scores
from tests.pictures import flawed, frames, landscapes, parts, scenes, stripes, write_folder


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", method="knn", image_size=32, weights=resnet_weights)


def test_flawless_parts_that_only_lie_elsewhere_are_distinct_with_a_warning(capsys):
    one = parts(1)
    assert grouping.by_pixels(frames(one, 30, shake=0.1), 64).max() == 29
    assert "holds for that part alone" in capsys.readouterr().err
    assert grouping.by_pixels(frames(one, 30), 64).max() == 0
    with_odd_ones = np.concatenate([frames(one, 30, shake=0.1), 0 * one, frames(scenes(1, side=64), 10)])
    assert grouping.by_pixels(with_odd_ones, 64).tolist() == [*range(31), *[31] * 10]


@pytest.mark.slow
def test_false_alarms_hold_when_fitted_on_bursts(unfitted):
    bursts, fresh = frames(scenes(24), 8), frames(scenes(100, seed=1), 1)
    detector = clone(unfitted).set_params(false_alarm_rate=0.1).fit(bursts)
    assert [len(group) for group in detector.groups_] == [8] * 24
    assert (detector.predict(fresh) < 0).mean() < 0.2
    assert (detector.fit(bursts, groups="none").predict(fresh) < 0).mean() > 0.5, "Ungrouped, they would not."


def test_patch_scores_each_image_by_a_bank_that_was_built_without_it(unfitted, monkeypatch):
    monkeypatch.setattr(banks, "BANK_PATCHES", 108)
    monkeypatch.setattr(neighbours, "BANK_PATCHES", 108)
    images = scenes(30)
    model = clone(unfitted).set_params(method="patch", invariance="none", drop_suspects=False)
    model = model.fit(images, groups="none").model_
    np.testing.assert_array_equal(model.fitted["bank"], model.fitted_to(images).fitted["bank"])
    for fold in banks.folds_of(model, model.history.record.groups)[::4]:
        rebuilt = model.fitted_to(images[~fold])
        np.testing.assert_allclose(
            model.history.record.normality[fold], rebuilt.score(images[fold]).normality, atol=1e-5
        )


def test_a_repeat_counts_once_whatever_the_groups(unfitted):
    images = np.concatenate([landscapes(20), landscapes(20)[:10]])
    for groups in ("none", range(30)):
        assert len(clone(unfitted).fit(images, groups=groups).model_.calibration.scores) == 20


def test_two_kinds_are_found_and_one_kind_with_outliers_is_not(rng):
    one_kind, apart = rng.standard_normal((150, 16)), 20 * np.eye(16)
    outliers = one_kind[:12] + 2 * apart[:12]
    assert findings.two_kinds(one_kind) is None and findings.two_kinds(np.concatenate([one_kind, outliers])) is None
    for count in (12, 150):
        second = rng.standard_normal((count, 16)) + apart[0]
        kinds = findings.two_kinds(np.concatenate([one_kind, second, outliers[3:5]]))
        assert sorted(rows.tolist() for rows in kinds) == [list(range(150)), list(range(150, 150 + count))]


def test_fit_warns_of_a_second_product_and_of_drift_and_else_of_neither(unfitted, capsys):
    images = landscapes(60)
    dimming = (images * np.linspace(1, 0.4, 60)[:, None, None, None]).astype(np.uint8)
    mixed = np.concatenate([images, 255 - landscapes(6, seed=1)])
    for given, expected in ((images, []), (mixed, ["two kinds"]), (dimming, ["do not fit the first"])):
        clone(unfitted).fit(given, groups="none")
        said = capsys.readouterr().err
        assert [words for words in ("two kinds", "do not fit the first") if words in said] == expected


@pytest.mark.slow
def test_too_few_scenes_get_no_verdicts_unless_the_user_knows_better(unfitted, tmp_path, capsys):
    for index, scene in enumerate(scenes(5)):
        write_folder(tmp_path / f"part{index}", frames(scene[None], 8, seed=index))
    for groups in ("auto", "folders"):
        assert clone(unfitted).fit(tmp_path, groups=groups).threshold_ is None
        assert "40 images count as 5" in capsys.readouterr().err
    assert len(clone(unfitted).fit(tmp_path, groups="none").model_.calibration.scores) == 40
    assert len(clone(unfitted).fit(tmp_path, groups=[f"lot {row // 2}" for row in range(40)]).groups_) == 20
    with pytest.raises(UserError, match="a label for each of the 40"):
        clone(unfitted).fit(tmp_path, groups=[1, 2])


def test_a_slow_pan_and_tight_clusters_get_a_warning(rng, capsys):
    pan, clusters = rng.standard_normal((60, 16)).cumsum(axis=0), rng.standard_normal((4, 16))[rng.integers(4, size=60)]
    for descriptors, words in ((pan, "frames of a video"), (clusters + 0.01 * rng.random((60, 16)), "near twin")):
        findings.warn_of_dependence(np.arange(60), descriptors)
        assert words in capsys.readouterr().err
    findings.warn_of_dependence(np.arange(60), rng.standard_normal((60, 16)))
    assert not capsys.readouterr().err


@pytest.mark.parametrize("method", ["knn", "patch"])
@pytest.mark.slow
def test_fit_predict_judges_each_image_by_the_others(unfitted, method, tmp_path):
    (write_folder(tmp_path, np.concatenate([landscapes(60), flawed(2, 1)])) / "zz.png").touch()
    detector = clone(unfitted).set_params(method=method, invariance="none", drop_suspects=False)
    assert detector.fit_predict(tmp_path).tolist() == [1] * 60 + [-1] * 3
    # Once they are left out, the flawed ones no longer use up the share that may be flagged.
    labels = detector.set_params(drop_suspects=True).fit_predict(tmp_path)
    assert (labels[60:] == -1).all() and (labels[:60] == -1).mean() <= detector.false_alarm_rate


@pytest.mark.slow
def test_fit_predict_of_a_method_that_trains_never_judges_an_image_that_its_network_saw(monkeypatch):
    images, trained_on, real = np.concatenate([landscapes(34), stripes(1)]), [], calibration.stages.train

    def train(plan, given, *rest):
        fitted = real(plan, given, *rest)
        trained_on.append(set(digests_of(given)))
        return fitted

    def score(model, given, *_):
        """Its verdict on an image that the latest network saw would be anomalous."""
        is_seen = np.isin(digests_of(given), list(trained_on[-1]))
        return Scores(np.where(is_seen, 0, 1).astype(np.float32), *np.zeros((3, len(given))))

    monkeypatch.setattr(calibration.stages, "train", train)
    monkeypatch.setattr(Model, "score", score)
    labels = rotax.Detector(method="simclr", budget="smoke", image_size=8).fit_predict(images, groups="none")
    assert [len(each) for each in trained_on] == [16, 8, 8] and not set.intersection(*trained_on)
    assert (labels == 1).all()


def test_leaving_the_suspects_out_brings_recall_back(unfitted):
    images, new = np.concatenate([landscapes(90), flawed(12, 1)]), flawed(30, 2)
    kept, dropped = clone(unfitted).set_params(drop_suspects=False).fit(images), clone(unfitted).fit(images)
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


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda images: images, ["horizontal flip"]),
        (lambda images: np.where(np.arange(32)[:, None] > 24, 0, images), []),
        (lambda images: np.stack([np.rot90(it, k) for k, it in enumerate(images)]), ["quarter turns", "half turn"]),
    ],
    ids=["level", "lopsided", "turned"],
)
@pytest.mark.slow
def test_auto_tolerates_just_the_poses_that_the_images_contain(unfitted, make, expected, capsys):
    images = make(landscapes(24))
    detector = clone(unfitted).set_params(method="patch").fit(images)
    tolerated = [pose for pose in detector.tolerated_ if "flip" not in pose or "quarter turns" not in expected]
    assert tolerated == expected and "Good parts appear" in capsys.readouterr().err
    turned = detector.predict(np.rot90(make(landscapes(16, seed=1)), 1, (1, 2)))
    assert (turned == 1).mean() > 0.7 if "quarter turns" in expected else (turned == -1).all()
