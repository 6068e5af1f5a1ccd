import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from rotax.images.decoding import Unreadable, decode, survey
from rotax.images.resizing import resize

FORMATS = Path(__file__).resolve().parents[3] / "shared" / "data" / "formats.zip"
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: x[::-1, ::-1],
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def find_value_range(pictures):
    return survey(pictures).rule.value_range


def as_rgb(grey):
    return np.dstack([grey] * 3)


def big_endian_tiff(samples, deflate):
    height, width, channels = samples.shape
    strip = samples.astype(samples.dtype.newbyteorder(">")).tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 8 if deflate else 1, 262: 2 if channels > 1 else 1}
    tags |= {273: 8, 277: channels, 279: len(strip), 339: "uif".index(samples.dtype.kind) + 1}
    entries = b"".join(struct.pack(">HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return b"MM\0*" + struct.pack(">I", 8 + len(strip)) + strip + struct.pack(">H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(("suffix", "channels"), [("png", (3,)), ("webp", (3,)), ("tif", (3,)), ("tif", ())])
def test_exif_orientation(save, noise, orientation, suffix, channels):
    scene, exif = noise(5, 9, *channels), Image.Exif()
    exif[274] = orientation
    path = save(f"a.{suffix}", STORED[orientation](scene), exif=exif, lossless=True)
    with Image.open(path) as opened:
        for picture in (path, opened):
            assert_array_equal(decode(picture), scene if channels else as_rgb(scene))


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0rubbish", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01"])
def test_broken_exif_keeps_the_image(save, exif):
    assert_array_equal(decode(save("a.jpg", 90, exif=exif)), 90)


def test_colour_modes_give_what_a_viewer_shows(save, noise):
    rgb, grey = noise(6, 7, 3), noise(6, 7)
    palette = Image.fromarray(rgb).quantize(8)
    assert_array_equal(decode(save("grey.png", grey)), as_rgb(grey))
    assert_array_equal(decode(save("bits.png", grey > 99)), as_rgb(255 * (grey > 99)))
    assert_array_equal(decode(save("palette.gif", palette)), palette.convert("RGB"))
    assert_array_equal(decode(save("cmyk.tif", Image.fromarray(rgb).convert("CMYK"))), rgb)
    assert_array_equal(decode(save("really-a-bmp.jpg", rgb, format="BMP")), rgb)


def test_alpha_is_laid_over_white(save):
    rgba = np.array([[[200, 0, 0, 0], [200, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)
    shown = [[[255, 255, 255], [200, 0, 0], [204, 204, 204]]]
    for picture in (rgba, rgba / 255, rgba.astype(np.uint16) * 257, Image.fromarray(rgba), save("a.png", rgba)):
        assert_array_equal(decode(picture), shown)


def test_transparent_colours(save, png):
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([9, 9, 9, 5, 5, 5])
    assert_array_equal(decode(save("p.png", palette, transparency=0))[0, :, 0], [255, 5])
    assert_array_equal(decode(png([[0x34]], 2, 1, 4, 0, transparent=[3]))[0, :, 0], [255, 68])
    differing_in_the_low_byte = np.array([[2570, 2570, 2570, 2570, 2570, 2571]], ">u2")
    assert_array_equal(decode(png(differing_in_the_low_byte, 2, 1, 16, 2, transparent=[2570] * 3))[0, :, 0], [255, 10])


@pytest.mark.parametrize("factor", [257, 256, 16])
@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_sixteen_bit_png_equals_its_twin(png, noise, factor, channels, colour_type):
    twin = noise(6, 7, channels)
    deep = twin.astype(np.uint16) * factor
    if channels % 2 == 0:
        deep[..., -1] = twin[..., -1].astype(np.uint16) * 257
    file = png(deep.astype(">u2"), 7, 6, 16, colour_type)
    value_range = find_value_range([file])
    assert value_range == (0, 4095 if factor == 16 else 65535)
    assert_array_equal(decode(file, 4, value_range), decode(twin, 4))


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(
    ("dtype", "channels", "factor"),
    [("u2", 1, 257), ("u2", 3, 16), ("i2", 1, 16), ("i4", 1, 257), ("f4", 1, 1 / 255), ("f4", 1, 1)],
)
def test_deep_tiff_equals_its_twin(noise, deflate, dtype, channels, factor):
    twin = noise(6, 8, channels)
    file = big_endian_tiff((twin * float(factor)).astype(dtype), deflate)
    assert_array_equal(decode(file, 0, find_value_range([file])), decode(twin))


def test_one_range_serves_the_whole_set(save):
    dark, bright = (save(f"{level}.png", np.full((4, 4), level, np.uint16)) for level in (160, 4000))
    unit_floats = save("a.tif", np.full((4, 4), 0.2, np.float32))
    value_range = find_value_range([dark, bright, unit_floats, save("plain.png", 255), save("empty.png", b"")])
    assert value_range == (0, 4095)
    assert [decode(file, 0, value_range).max() for file in (dark, bright, unit_floats)] == [10, 250, 51]
    assert decode(bright).max() == 15
    assert find_value_range([save("plain.png", 255), np.zeros((4, 4), np.uint8)]) is None
    assert find_value_range([np.array([[100, 103]]) / 255]) == (0, 1)
    assert find_value_range([np.full((4, 4), 3 * 257, np.uint16)]) == (0, 65535)
    assert find_value_range([save("kelvin.tif", np.array([[280.5, 300]], np.float32))]) == (278.0625, 302.4375)


def test_unreadable_files_give_their_reason(save, png, noise, tmp_path):
    frames = {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}
    cases = [
        (save("empty.png", b""), "empty file"),
        (save("words.jpg", b"hello, world"), "not an image"),
        (save("cut.jpg", save("whole.jpg", noise(64, 64, 3)).read_bytes()[:-900]), "truncated"),
        (save("cut.png", save("whole.png", noise(64, 64, 3)).read_bytes()[:-900]), "truncated"),
        (save("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), "damaged"),
        (save("film.gif", 99, **frames), "several frames"),
        (save("pages.tif", 99, **frames), "several frames"),
        (save("nan.tif", np.full((2, 2), np.nan, np.float32)), "NaN"),
        (tmp_path / "gone.png", "no such file"),
        # These hold no pixel data, so only their headers can give the reason.
        (png([], 9_000, 9_000, 8, 0), "more than 80,000,000 pixels"),
        (png([], 50_000, 50_000, 8, 0), "more than 80,000,000 pixels"),
    ]
    for picture, reason in cases:
        with pytest.raises(Unreadable, match=reason):
            decode(picture, 8)


def test_a_phone_mpo_is_one_photograph(save):
    path = save("a.jpg", 120, format="MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert_array_equal(decode(path), np.full((8, 8, 3), 120))


def test_a_large_jpeg_decoded_in_draft_stays_close(save, noise):
    path = save("a.jpg", Image.fromarray(noise(6, 8, 3)).resize((1100, 900), Image.Resampling.BICUBIC))
    assert_allclose(decode(path, 32), resize(decode(path), 32), atol=2)


@pytest.mark.skipif(not FORMATS.exists(), reason="the sample files are not beside the repository")
def test_real_formats():
    with zipfile.ZipFile(FORMATS) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist() if name.endswith((".png", ".jpg"))}
    upright = decode(files["Landscape_1.jpg"], 32).astype(int)
    for name, content in files.items():
        if name.endswith(".jpg"):
            assert np.abs(decode(content, 32) - upright).mean() < 2, name
        elif name in ("tbbn0g04.png", "tbbn2c16.png", "tbgn2c16.png", "tbwn0g16.png"):  # Pillow misses their tRNS.
            assert_array_equal(decode(content)[0, 0], 255)
        elif name.endswith("g16.png"):
            assert_array_equal(decode(content), as_rgb(np.asarray(Image.open(io.BytesIO(content))) >> 8))
        else:
            image = Image.open(io.BytesIO(content)).convert("RGBA")
            shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
            assert_allclose(decode(content), np.asarray(shown), atol=1, err_msg=name)


def test_an_opened_image_is_read_as_it_was_given(save):
    for suffix in ("png", "bmp", "tif"):
        with Image.open(latest := save(f"latest.{suffix}", Image.new("L", (8, 8), 10))) as opened:
            save(f"next.{suffix}", Image.new("L", (8, 8), 200)).replace(latest)
            assert_array_equal(decode(opened), 10)
    with Image.open(save("pages.tif", 99, save_all=True, append_images=[Image.new("RGB", (8, 8))])) as first_page:
        assert_array_equal(decode(first_page), 99)
    with Image.open(save("closed.png", 10)) as closed:
        pass
    with pytest.raises(Unreadable, match="closed before"):
        decode(closed)
