"""What lies outside a model's region affects nothing."""

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import rotax
from rotax.cli import main
from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.images.decoding import read
from rotax.images.depth import PixelRule
from rotax.images.framing import Region
from rotax.model import Model
from tests.pictures import landscapes, write_folder

BOX = (30, 8, 70, 48)
ROWS, COLUMNS = np.mgrid[:60, :80]
DISC = np.hypot(ROWS - 28, COLUMNS - 50) < 20
IN_BOX = (ROWS >= 8) & (ROWS < 48) & (COLUMNS >= 30) & (COLUMNS < 70)


@pytest.fixture(scope="module")
def unfitted(resnet_weights):
    return rotax.Detector("resnet18", method="patch", image_size=32, weights=resnet_weights, invariance="none")


def frames(count, seed=0):
    return landscapes(count, seed, side=80)[:, :60]


def with_noise_outside(images, inside, rng):
    noise = rng.integers(np.iinfo(images.dtype).max, size=images.shape, dtype=images.dtype)
    return np.where(inside[..., None], images, noise)


@pytest.mark.parametrize(
    ("region", "inside", "bits"),
    [pytest.param(BOX, IN_BOX, 8, marks=pytest.mark.slow), (DISC, DISC, 12)],
    ids=["box", "picture"],
)
def test_nothing_outside_changes_a_score_a_map_or_a_threshold(unfitted, region, inside, bits, rng, tmp_path, capsys):
    images = frames(24) if bits == 8 else frames(24).astype(np.uint16) * 16 + 3
    noisy = with_noise_outside(images, inside, rng)
    clean = clone(unfitted).set_params(region=region).fit(images[:20]).partial_fit(images[20:22])
    clone(clean).fit(noisy[:20]).save(tmp_path / "model")
    loaded = rotax.load(tmp_path / "model").partial_fit(noisy[20:22])
    np.testing.assert_array_equal(loaded.region, region)
    assert (loaded.threshold_, loaded.pixel_threshold_) == (clean.threshold_, clean.pixel_threshold_)
    np.testing.assert_array_equal(loaded.score_samples(noisy[22:]), clean.score_samples(images[22:]))
    maps = np.array(loaded.anomaly_maps(noisy[22:]))
    np.testing.assert_array_equal(maps, clean.anomaly_maps(images[22:]))
    assert not maps[:, ~inside].any() and maps[:, inside].all()
    assert np.isnan(loaded.score_samples(images[:1, :, :70]))
    assert "is 70 x 60 pixels, and the model's region is for frames of 80 x 60" in capsys.readouterr().err


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("region", [None, Region(DISC), Region((COLUMNS >= 10) & (ROWS < 40))])
def test_a_map_goes_back_to_where_it_lay_in_the_frame(region, pads):
    frame, rule = np.zeros((60, 80, 3), np.uint8), PixelRule(region=region, pads=pads)
    frame[17:22, 57:62] = 255
    normality = 1 - read(frame, 64, rule).pixels[..., 0] / 255
    model = Model(make_plan({"method.name": "patch"}), 0, 64, {}, pixel_rule=rule)
    for scale in (1, 3):
        is_spot = model.canvas.anomaly_map(normality, (60 * scale, 80 * scale)) > 0.7
        np.testing.assert_allclose((np.argwhere(is_spot).mean(axis=0) + 0.5) / scale, (19.5, 59.5), atol=0.5)


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ((10, 10, 10, 30), "is empty"),
        ("10,10,90,30", "outside the frame, which is 80 x 60"),
        ((-1, 0, 10, 10), "outside the frame"),
        ((0.1, 0.1, 0.9, 0.9), "four whole numbers"),
        ("1,2,3", "four whole numbers"),
        (np.zeros((60, 80), bool), "all black"),
        (np.ones((80, 60)), "is 60 x 80 pixels, and the images are 80 x 60"),
        ("nowhere.png", "nowhere.png cannot be read: no such file"),
    ],
)
def test_a_bad_region_is_refused_with_its_cause(unfitted, region, cause):
    with pytest.raises(UserError, match=cause):
        clone(unfitted).set_params(region=region).fit(frames(20))


def test_the_command_takes_a_box_or_a_picture_as_people_save_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "good", frames(20))
    Image.fromarray(IN_BOX).save("bits.png")
    Image.fromarray(IN_BOX * np.uint8(255)).save("lossy.jpg", quality=90)
    Image.fromarray(np.dstack([np.full((60, 80, 3), 255), 255 * IN_BOX]).astype(np.uint8)).save("layer.png")
    for region in ("30,8,70,48", "bits.png", "lossy.jpg", "layer.png"):
        main(f"fit good --out m.rotax --method ocsvm --image-size 8 --region {region}".split())
        assert rotax.load("m.rotax").region == BOX
        said = capsys.readouterr()
        assert (said.out + said.err).lower().count("threshold ") == 1
