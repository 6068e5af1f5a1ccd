"""Files as cameras, scanners, phones and broken copies leave them: the right pixels, or a status that says why not."""

import io
import struct
import sys
import threading
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

from rotax.images.decoding import Unreadable, _opened, decode, header, read, survey
from rotax.images.depth import ANOTHER_CAMERA, PixelRule
from tests.pictures import landscapes

RAMP = np.arange(256).reshape(16, 16)
THERMAL = (29_500 + landscapes(12)[..., 2] / 255 * 1000).astype(np.uint16)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def as_a_new_model_sees(picture):
    return read(picture, 0, survey([picture]).rule)


def rgb(grey, dtype):
    return np.dstack([grey] * 3).astype(dtype)


RAMPS = {
    "white is zero": tiff((65535 - RAMP * 257).astype("u2"), photometric="miniswhite"),
    "int8": tiff((RAMP - 128).astype("i1")),
    "uint32": tiff((RAMP * 0x01010101).astype("u4")),
    "float64": tiff(RAMP / 255),
    "float colour": tiff(rgb(RAMP / 255, "f4"), photometric="rgb"),
    "opaque 12-bit alpha": tiff(np.dstack([RAMP * 16] * 3 + [0 * RAMP + 4095]).astype("u2"), extrasamples=[2]),
    "planes": tiff(np.stack([RAMP * 257] * 3).astype("u2"), photometric="rgb", planarconfig="separate"),
    "LZW tiles": tiff(rgb(RAMP * 257, "u2"), compression="lzw", tile=(16, 16)),
    "turned": tiff(np.rot90(RAMP * 257).astype("u2"), extratags=[(274, "H", 1, 6)]),
    "12-bit PPM": b"P6 # a comment\n16 16 65535\n" + rgb(RAMP * 16, ">u2").tobytes(),
}


@pytest.mark.parametrize("kind", RAMPS)
def test_deep_files_give_their_picture(kind):
    decoded = as_a_new_model_sees(RAMPS[kind])
    assert_array_equal(decoded.pixels, rgb(RAMP, np.uint8))
    assert not decoded.caveats


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_a_thumbnail_page_is_passed_over(dtype, thumbnail_first):
    pages = [((RAMP * (np.iinfo(dtype).max // 255)).astype(dtype), 0), (np.zeros((4, 4), np.uint8), 1)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for samples, kind in pages[:: -1 if thumbnail_first else 1]:
            writer.write(samples, subfiletype=kind, metadata=None)
    assert_array_equal(decode(file.getvalue())[..., 0], RAMP)


def test_a_png_with_megabytes_of_xmp_and_a_large_lossless_jpeg_are_read(save):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<id>0123456789</id>" * 90_000, zip=True)
    assert_array_equal(decode(save("a.png", 77, pnginfo=notes)), 77)
    assert_array_equal(decode(imagecodecs.jpeg8_encode(np.full((1024, 1024), 77, np.uint8), lossless=True), 224), 77)


def test_heic_is_read_upright_or_names_its_extra(monkeypatch):
    (scene,), exif = landscapes(1, side=64)[:, :48], Image.Exif()
    exif[274] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(scene))).save(
        file := io.BytesIO(), quality=95, exif=exif.tobytes()
    )
    decoded = as_a_new_model_sees(file.getvalue())
    assert decoded.shape == (48, 64) and np.abs(decoded.pixels.astype(int) - scene).mean() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(Unreadable, match=r"rotax\[heic\]"):
        decode(file.getvalue())


def test_a_raw_file_is_never_scored_by_its_preview(save):
    preview = RAMP.astype(np.uint8)
    as_dng, as_nef = tiff(preview, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), io.BytesIO()
    with tifffile.TiffWriter(as_nef) as writer:
        writer.write(preview, subfiletype=1, subifds=1)
        writer.write(RAMP.astype(np.uint16))
    assert_array_equal(decode(tiff(preview, subfiletype=1))[..., 0], preview)
    for picture in (as_dng, as_nef.getvalue(), save("a.CR2", tiff(preview))):
        with pytest.raises(Unreadable, match="camera raw"):
            decode(picture)


@pytest.mark.parametrize("hole", [np.s_[30_000:], np.s_[30_000:-2], np.s_[20_000:40_000]], ids=str)
def test_a_jpeg_that_was_never_filled_in_is_refused_and_a_flat_one_is_not(save, noise, hole):
    content = np.frombuffer(save("a.jpg", noise(256, 256, 3), quality=98).read_bytes(), np.uint8).copy()
    assert_array_equal(decode(content.tobytes() + bytes(4096)), decode(content.tobytes()))
    assert_array_equal(decode(content.tobytes()[:-2] + bytes(1000) + b"\xff\xd9"), decode(content.tobytes()))
    content[hole] = 0
    with pytest.raises(Unreadable, match="damaged"):
        decode(content.tobytes())
    flat = save("flat.jpg", np.full((1024, 1024), 128, np.uint8), optimize=True)
    assert bytes(512) in flat.read_bytes() and (decode(flat, 8) == 128).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "tif", "webp", "ppm", "tga", "jp2", "j2k"])
def test_a_truncated_file_is_refused_whatever_the_host_has_told_pillow(save, noise, monkeypatch, suffix):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = save(f"a.{suffix}", noise(64, 64, 3)).read_bytes()
    assert decode(content).shape == (64, 64, 3)
    with pytest.raises(Unreadable):
        decode(content[: len(content) * 3 // 4])


@pytest.mark.parametrize("lenient", [False, True])
def test_jpeg_2000_is_read(save, noise, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    assert_array_equal(decode(save("a.jp2", scene := noise(64, 64, 3))), scene)


def test_a_png_s_notes_may_turn_it_and_never_spoil_it(save, noise):
    scene, turning, broken = noise(5, 9, 3), PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    turning.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="3"/>', zip=True)
    broken.add_text("Raw profile type exif", "\nexif\n 4\nnot hex", zip=True)
    assert_array_equal(decode(save("a.png", scene[::-1, ::-1], pnginfo=turning)), scene)
    assert_array_equal(decode(save("b.png", scene, pnginfo=broken)), scene)


def swapped_primaries():
    """sRGB's profile with red and green exchanged. It keeps its name, as phones' wide profiles hold that name too."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"####").replace(b"gXYZ", b"rXYZ").replace(b"####", b"gXYZ")


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jpg"])
def test_a_new_model_applies_the_colour_profile_and_an_old_one_does_not(save, suffix):
    stored = np.full((8, 8, 3), (200, 40, 90), np.uint8)
    path = save(f"a.{suffix}", stored, icc_profile=swapped_primaries(), lossless=True)
    assert_allclose(as_a_new_model_sees(path).pixels[0, 0], (40, 200, 90), atol=2)
    assert_allclose(read(path, 0, PixelRule()).pixels, stored, atol=2)
    broken = save(f"b.{suffix}", stored, icc_profile=b"rubbish", lossless=True)
    assert_allclose(as_a_new_model_sees(broken).pixels, stored, atol=2)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.int32])
@pytest.mark.parametrize("outliers", ["none", "dead pixels", "a dead frame"])
def test_contrast_survives_any_offset_and_a_few_outliers(dtype, outliers):
    frames = THERMAL.astype(dtype) - (60_000 if dtype == np.int32 else 0)
    if outliers == "dead pixels":
        frames[:, 0, :3] = (0, 65535, 65535)
    if outliers == "a dead frame":
        frames[-1] = 65535
    files = [tiff(frame) for frame in frames]
    decoded = read(files[0], 0, survey(files).rule)
    assert np.ptp(decoded.pixels[1:]) > 150 and not decoded.caveats


def test_spots_on_a_dark_field_are_no_outliers(rng):
    field = rng.normal(100, 3, (128, 128)).astype(np.uint16)
    field[10:16, 10:16], field[50:56, 50:56] = 1000, 2000
    pixels = as_a_new_model_sees(tiff(field)).pixels
    assert pixels[0, 0, 0] + 50 < pixels[12, 12, 0] < pixels[52, 52, 0] - 50


def test_dead_pixels_do_not_excuse_a_hot_spot():
    frames = THERMAL.copy()
    frames[:, 0, :6] = 0
    hot = frames[0].copy()
    hot[8:10, 8:10] = 60_000
    assert "lie outside" in read(hot, 0, survey(list(frames)).rule).caveats[0]


def test_arrays_of_floats_in_a_narrow_band_are_stretched_too():
    frames = list(THERMAL / 65535)
    assert np.ptp(read(frames[0], 0, survey(frames).rule).pixels) > 150


def test_a_stray_thermal_frame_leaves_the_photos_their_verdicts():
    photos = list(landscapes(3))
    assert not read(photos[0], 0, survey([*photos, THERMAL[0]]).rule).caveats


def test_another_depth_is_another_camera_and_a_hot_spot_is_not():
    rule, hot = survey(list(THERMAL)).rule, THERMAL[0].copy()
    hot[:8, :8] = 40_000
    assert [ANOTHER_CAMERA in caveat for caveat in read(hot, 0, rule).caveats] == [False]
    deep = RAMP.astype(np.uint16)
    for image, its_rule in [
        (landscapes(1)[0], rule),
        (RAMP / 255, rule),
        (deep * 256, PixelRule((0, 4095))),
        (deep * 64, PixelRule()),
        (deep * 16, PixelRule((0, 65535))),
    ]:
        assert ANOTHER_CAMERA in read(image, 0, its_rule).caveats[0]


def test_a_bad_orientation_tag_is_reported(save):
    exif = Image.Exif()
    exif[274] = 9
    for suffix in ("jpg", "png"):
        assert "orientation tag, 9" in as_a_new_model_sees(save(f"a.{suffix}", 9, exif=exif)).caveats[0]


def test_exif_after_a_png_s_pixels_counts(save, png, noise):
    scene, exif = noise(5, 9), Image.Exif()
    exif[274] = 3
    body, plain = b"eXIf" + exif.tobytes()[6:], png(scene[::-1, ::-1], 9, 5, 8, 0)
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    assert_array_equal(decode(plain[:-12] + chunk + plain[-12:])[..., 0], scene)


def test_an_interlaced_png_is_read_in_silence(png, caplog):
    plain = png([[77]], 1, 1, 8, 0)  # Interlacing moves no pixel of so small an image.
    chunk = plain[12:28] + b"\1"
    assert_array_equal(decode(plain[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + plain[33:]), 77)
    assert not caplog.records


def test_decoding_a_deep_image_takes_little_more_than_its_own_size():
    image = np.full((2000, 3000, 3), 3000, np.uint16)
    tracemalloc.start()
    decode(image, 224, (0.0, 4095.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * image.nbytes


@pytest.mark.parametrize(("held", "wanted"), [((24, 25), 49), ((25, 37), 70)])  # The last is more than there are.
def test_threads_take_turns_once_their_pixels_are_too_many(held, wanted):
    entered = threading.Event()

    def blank(megapixels):
        return np.broadcast_to(np.uint8(0), (1000 * megapixels, 1000))

    def second():
        header(blank(wanted))
        entered.set()

    with _opened(blank(held[0])), _opened(blank(held[1])):
        threading.Thread(target=second).start()
        assert not entered.wait(0.05)
    assert entered.wait(60)
