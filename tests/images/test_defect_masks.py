import numpy as np
import pytest
from PIL import Image

from rotax.errors import UserError
from rotax.images.defect_masks import find_masks, read_mask
from rotax.images.sources import ImageSource
from tests.pictures import scenes

(PHOTO,) = scenes(1, side=40)
DEFECT = np.zeros((40, 40), bool)
DEFECT[5:18, 7:27] = True
WHITE_ON_BLACK = DEFECT * np.uint8(255)


def with_palette(indices, *colours):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(np.ravel(colours).tolist())
    return image


def turned_by_exif(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def test_a_mask_may_be_a_jpeg_or_number_its_defects(tmp_path):
    square, numbered = np.zeros((2, 40, 40), np.uint8)
    square[5:18, 7:27], numbered[3, :20] = 255, np.arange(1, 21)
    for name, mask in {"a.jpg": square, "b.png": numbered}.items():
        Image.fromarray(mask).save(tmp_path / name, quality=95)
        np.testing.assert_array_equal(read_mask(tmp_path / name), mask > 0)


@pytest.mark.parametrize("suffix", ["png", "bmp", "gif", "tif"])
@pytest.mark.parametrize(
    "mask",
    [
        with_palette(DEFECT, (68, 1, 84), (253, 231, 37)),
        with_palette(DEFECT, (255, 255, 255), (0, 0, 0)),
        with_palette(~DEFECT, (200, 0, 0), (0, 0, 0)),
    ],
    ids=["viridis", "black on white", "black at index 1"],
)
def test_a_palette_s_background_may_have_any_colour(save, suffix, mask):
    np.testing.assert_array_equal(read_mask(save(f"a.{suffix}", mask)), DEFECT)


@pytest.mark.parametrize("name", ["a.png", "a_label.bmp", "a_GT.png", "A-mask.jpg", "a.jpg.mask.png", "mask_a.png"])
def test_a_mask_is_found_by_any_usual_name_and_is_never_scored(save, tmp_path, capsys, name):
    photo, mask = save("a.jpg", PHOTO), save(name, WHITE_ON_BLACK)
    assert find_masks([str(photo)], tmp_path) == {str(photo): mask}
    assert ImageSource.of(tmp_path).pictures == [photo] and name in capsys.readouterr().err
    assert ImageSource.of(mask).pictures == [mask]


def test_only_what_looks_like_another_image_s_mask_is_left_out(save, tmp_path):
    photos = [save(name, PHOTO) for name in ("a.jpg", "a.png", "face.png", "face_mask.png", "labels/a.png")]
    drawings = [save(name, WHITE_ON_BLACK) for name in ("b.bmp", "b.png", "c_mask.png", "other/a.png")]
    save("ground_truth/crack/face.png", WHITE_ON_BLACK)
    assert set(ImageSource.of(tmp_path).pictures) == {*photos, *drawings}


def test_two_unusual_names_are_refused_and_a_usual_one_wins(save, tmp_path):
    photo = [str(save("a.jpg", PHOTO))]
    save("masks/a_gt.png", 0), save("masks/a_label.png", 0)
    with pytest.raises(UserError, match=r"Both .*a_gt.png and .*a_label.png"):
        find_masks(photo, tmp_path / "masks")
    usual = save("masks/a_mask.png", WHITE_ON_BLACK)
    assert find_masks(photo, tmp_path / "masks") == {photo[0]: usual}


BANDED = np.where(np.eye(40, dtype=bool), np.uint8(255), DEFECT.astype(np.uint8))


@pytest.mark.parametrize(
    ("mask", "orientation", "words"),
    [
        (0 * WHITE_ON_BLACK, 1, "marks 0%"),
        (DEFECT + np.uint8(1), 1, "marks 100%"),
        (255 - WHITE_ON_BLACK, 1, "marks 84%"),
        (PHOTO, 1, "photograph"),
        (BANDED, 1, "holds 255"),
        (with_palette(BANDED, (0, 0, 0), *[(128, 0, 0)] * 254, (224, 224, 192)), 1, "holds 255"),
        (WHITE_ON_BLACK, 3, "EXIF orientation"),
    ],
)
def test_a_mask_that_may_be_wrong_is_named(save, capsys, mask, orientation, words):
    photos = [str(save("a.jpg", PHOTO, exif=turned_by_exif(orientation))), str(save("b.jpg", PHOTO))]
    save("masks/a.png", mask)
    find_masks(photos, save("masks/b.png", WHITE_ON_BLACK).parent)
    said = capsys.readouterr().err
    assert words in said and "masks/a.png" in said and "masks/b.png" not in said


def test_sound_masks_get_no_warning(save, capsys):
    turned = {"exif": turned_by_exif(6)}
    folder = save("masks/a.png", WHITE_ON_BLACK, **turned).parent
    save("masks/b.jpg", WHITE_ON_BLACK)
    save("masks/c.png", DEFECT.astype(np.uint8))
    save("masks/d.png", Image.fromarray(DEFECT))
    find_masks([str(save("a.jpg", PHOTO, **turned)), *(str(save(f"{name}.jpg", PHOTO)) for name in "bcd")], folder)
    assert not capsys.readouterr().err


def test_a_mask_in_another_defect_s_folder_is_never_taken(save, tmp_path):
    save("masks/crack/a.png", WHITE_ON_BLACK)
    with pytest.raises(UserError, match="has no mask"):
        find_masks([str(save("test/hole/a.png", PHOTO))], tmp_path / "masks")
