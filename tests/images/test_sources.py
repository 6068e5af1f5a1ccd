import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Unreadable
from rotax.images.depth import PixelRule
from rotax.images.folders import find_images
from rotax.images.framing import Region
from rotax.images.reading import can_be_judged, check_same_camera, map_images, with_camera
from rotax.images.sources import ImageSource
from rotax.system.parallel import LOOK_AHEAD, map_ahead


def test_finds_images_in_a_stable_order_and_passes_over_the_rest(save, tmp_path):
    wanted = ["=1+1.png", "a.JPG", "b.JpEg", "c.tif", "d.bmp", "e.webp", "f.heic", "sub/deep/图 é.png", "z.png"]
    system = ["__MACOSX/a.png", "#recycle/a.jpg", "sub/$Recycle.Bin/a.jpg", "@eaDir/a.jpg/THUMB.jpg"]
    for name in ["._a.jpg", ".DS_Store", "Thumbs.db", "notes.txt", ".git/a.png", *system, *reversed(wanted)]:
        save(f"root/{name}", b"")
    root = tmp_path / "root"
    outside = save("outside/linked.png", b"").parent
    for link, target in {"sub/loop": root, "alias": root / "sub", "up": tmp_path, "self": root / "self"}.items():
        (root / link).symlink_to(target)
    (root / "zz").symlink_to(outside)
    (outside / "loop").symlink_to(outside)
    assert find_images(root) == [root / name for name in [*wanted, "zz/linked.png"]]


def test_every_file_keeps_its_own_row(save, tmp_path, monkeypatch):
    for name, content in {"a.png": 10, "b.png": b"", 'c,"d".png': 30, "sub/<script>.png": 40}.items():
        save(f"photos/{name}", content)
    (tmp_path / "photos/dangling.png").symlink_to("nowhere")
    save("scan.dat", 50, format="PNG")
    monkeypatch.chdir(tmp_path)
    source = ImageSource.of(["./photos/", "scan.dat", Image.new("L", (3, 9), 60), np.full((5, 5), 70, np.uint8)])
    outcomes = [
        str(item) if isinstance(item, Unreadable) else item.pixels.mean() for item in source.stream(4, PixelRule())
    ]
    assert list(zip(source.names, outcomes, strict=True)) == [
        ("./photos/a.png", 10),
        ("./photos/b.png", "empty file"),
        ('./photos/c,"d".png', 30),
        ("./photos/dangling.png", "no such file"),
        ("./photos/sub/<script>.png", 40),
        ("scan.dat", 50),
        ("2", 60),
        ("3", 70),
    ]
    taken = source.take(np.array([5, 0]))
    assert (len(taken), taken.names) == (2, ["scan.dat", "./photos/a.png"])
    assert [image.pixels.mean() for image in taken.stream(4, PixelRule())] == [50, 10]
    assert len(source.take([])) == 0


def test_arrays_of_any_accepted_type_agree(noise):
    grey = noise(5, 6, 6)
    rgb = grey[..., None].repeat(3, -1)
    for images in (
        grey,
        grey[..., None],
        rgb,
        rgb / 255,
        rgb.astype(np.uint16) * 257,
        list(rgb),
        rgb.astype(">u2") * 16,
    ):
        source = ImageSource.of(images)
        assert source.names == list("01234")
        assert_array_equal([image.pixels for image in source.stream(6, source.survey().rule)], rgb)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (np.zeros((2, 3, 8, 8), np.uint8), "channels last"),
        ([np.zeros((3, 8, 8))], "Image 0 .* channels last"),
        (np.full((2, 8, 8), 200.0), "Divide floats in .0, 255. by 255"),
        (np.full((2, 8, 8), -1.0), "normalisation"),
        (np.full((2, 8, 8), np.nan), "NaN"),
        (np.zeros((0, 8, 8, 3)), "empty"),
        ([], "empty"),
        (np.zeros((8, 8, 3), np.uint8), "a single one"),
        (np.zeros((8, 64)), r"shape \(8, 64\)"),
        (np.zeros((2, 8, 8), np.int64), "dtype int64"),
        ("no/such/place", "no file or folder 'no/such/place'"),
        (None, "NoneType"),
    ],
)
def test_bad_input_names_its_cause(images, cause):
    with pytest.raises(UserError, match=cause):
        ImageSource.of(images)


def test_a_folder_without_images_is_refused(save):
    with pytest.raises(UserError, match="no image files"):
        ImageSource.of(save("notes.txt", b"").parent)


def test_threads_keep_order_and_look_only_so_far_ahead():
    endless = itertools.count()
    assert list(itertools.islice(map_ahead(str, endless), 200)) == [str(number) for number in range(200)]
    assert next(endless) <= 200 + LOOK_AHEAD


def read_under(rule, images):
    return map_images(np.asarray, ImageSource.of(images), 8, rule)


def test_a_frame_is_of_another_camera_only_if_the_training_images_agreed(noise):
    colour, grey, wide = images = [noise(6, 9, 3), noise(6, 9), noise(6, 12, 3)]
    rows = read_under(with_camera(PixelRule(), read_under(PixelRule(), [colour, wide, colour]), [0, 2]), images)
    assert list(map(can_be_judged, rows.status)) == [True, True, False]
    assert "is grey" in rows.status[1] and "12 x 6 pixels" in rows.status[2] and len(rows.values) == 3
    with pytest.raises(UserError, match=r"another camera.*\n  2: .*it is 12 x 6"):
        check_same_camera(rows)
    mixed = with_camera(PixelRule(), read_under(PixelRule(), [colour, grey, wide]), [0, 1, 2])
    assert read_under(mixed, images).status == ["ok"] * 3


def test_nothing_outside_a_region_reaches_the_pixels_or_their_range(noise):
    inside = np.tri(12, 16, dtype=bool)
    frame = noise(12, 16).astype(np.uint16) * 16
    source = ImageSource.of([frame, np.where(inside, frame, np.uint16(65535)), frame.T])
    rule = source.survey(Region(inside)).rule
    clean, stamped, other = source.stream(8, rule)
    assert_array_equal(clean.pixels, stamped.pixels)
    assert rule.value_range == (0, 4095) and clean.shape == (12, 16) and "is 12 x 16 pixels" in str(other)
