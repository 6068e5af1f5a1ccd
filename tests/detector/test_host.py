"""What a library call leaves alone: the process, and the user's files."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import rotax
from rotax.detector import findings, fitting
from rotax.errors import RunError, UserError
from rotax.system import machine, process
from tests.pictures import landscapes, write_folder


@pytest.fixture(scope="module")
def detector(resnet_weights):
    return rotax.Detector("resnet18", method="knn", image_size=32, weights=resnet_weights).fit(landscapes(40))


HOST_PROGRAM = """
import os, sys
import jax, numpy as np, rotax
before = dict(jax.config.values)
detector = rotax.Detector(method="ocsvm", image_size=8).fit(np.random.default_rng(0).random((20, 8, 8)))
detector.predict(np.zeros((1, 8, 8)))
assert {name: jax.config.values[name] for name in before} == before
assert not rotax.tune_process.cache_info().currsize
if not os.fork():
    try:
        detector.predict(np.zeros((1, 8, 8)))
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
def test_jax_s_settings_and_the_allocator_stay_as_they_were_and_a_fork_is_explained():
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    printed = subprocess.check_output([sys.executable, "-c", HOST_PROGRAM], env=environment, text=True, timeout=200)
    assert '"spawn"' in printed


def test_every_way_in_notices_a_fork(detector, monkeypatch):
    monkeypatch.setattr(process, "_first_process", lambda: -1)
    for call in (detector.predict, detector.transform, rotax.Detector(method="ocsvm").fit, rotax.two_sides.pretrain):
        with pytest.raises(RunError, match="forked"):
            call(landscapes(20))


def test_save_spares_pictures_and_weights_keeps_a_file_private_and_knows_home(
    detector, resnet_weights, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_folder(tmp_path, landscapes(2)))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "001.png").rename("scan.dat")
    for name in ("000.png", "scan.dat", resnet_weights):
        with pytest.raises(UserError, match="over"):
            detector.save(name)
    detector.save("~/m.rotax")
    (model := tmp_path / "home" / "m.rotax").chmod(0o600)
    detector.save(model)
    assert model.stat().st_mode & 0o777 == 0o600 and not (tmp_path / "~").exists()
    assert rotax.load("~/m.rotax").threshold_ == detector.threshold_
    pickled = pickle.dumps(detector)
    assert len(pickled) < 1.1 * model.stat().st_size
    np.testing.assert_array_equal(
        pickle.loads(pickled).score_samples(landscapes(2)), detector.score_samples(landscapes(2))
    )


def test_a_fit_that_cannot_hold_its_images_is_refused_before_they_are_decoded(resnet_weights, monkeypatch):
    monkeypatch.setattr(machine, "host_bytes", lambda: 2 * 10**9)
    monkeypatch.setattr(fitting, "read_images", pytest.fail)
    with pytest.raises(UserError, match=r"400 images of 1024 pixels needs about 2.3 GB.*Lower the image size"):
        rotax.Detector("resnet18", method="knn", image_size=1024, weights=resnet_weights).fit(landscapes(400, side=8))


def test_fit_says_when_resizing_would_hide_a_scratch(capsys):
    findings.say_what_resizing_hides([(5000, 200)], 224)
    assert "narrower than 22 pixels" in capsys.readouterr().err
    findings.say_what_resizing_hides([(600, 800)], 224)
    assert not capsys.readouterr().err


def test_the_side_of_patch_follows_the_images():
    sides = [fitting._side(rotax.Detector(method="patch"), np.array([[side, side]])) for side in (32, 256, 900)]
    assert sides == [224, 252, 336]


def test_embeddings_have_unit_length_and_keep_an_unreadable_file_s_row(detector, tmp_path):
    (write_folder(tmp_path, landscapes(2)) / "zz.png").touch()
    embeddings = detector.transform(tmp_path)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), [1, 1, np.nan], rtol=1e-5)
    assert detector.transform([tmp_path / "zz.png"]).shape == (1, embeddings.shape[1])
    with pytest.raises(UserError, match="has no maps"):
        detector.anomaly_maps(tmp_path)
