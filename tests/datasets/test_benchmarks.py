import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from rotax.datasets import mvtec
from rotax.datasets.benchmarks import check_name, default_directory, load
from rotax.datasets.selection import class_indices, one_class
from rotax.errors import UserError


def levels(split):
    return split.images[:, 0, 0, 0].tolist()


def test_names_and_directory(monkeypatch, tmp_path):
    check_name("tfds:mnist")
    for name in ("cifar-10", "tfds:"):
        with pytest.raises(UserError, match="Unknown data set"):
            check_name(name)
    monkeypatch.setenv("ROTAX_DATA_DIR", str(tmp_path))
    assert default_directory() == tmp_path


@pytest.mark.parametrize(
    ("name", "hint"),
    [("mvtec", "mvtec.com"), ("tiny_imagenet", "wnids.txt"), ("folder", "train/<class>/"), ("tfds:x", "tfds build x")],
)
def test_missing_data_names_the_layout(tmp_path, name, hint):
    with pytest.raises(UserError, match=hint):
        load(name, str(tmp_path))


@pytest.mark.parametrize(
    ("name", "file"), [("cifar10", "cifar-10-batches-bin/data_batch_1.bin"), ("cats_vs_dogs", "dogs-vs-cats/test1.zip")]
)
def test_an_incomplete_copy_is_refused_and_starts_no_download(save, tmp_path, name, file):
    for directory in (save(file, b"mine").parent, tmp_path):
        with pytest.raises(UserError, match="Complete it"):
            load(name, str(directory))


@pytest.mark.parametrize(("name", "file"), [("cifar10", "cifar-10-binary.tar.gz"), ("svhn", "svhn/train_32x32.mat")])
def test_no_download_replaces_a_link_to_a_drive_that_is_not_mounted(tmp_path, name, file):
    (link := tmp_path / file).parent.mkdir(exist_ok=True)
    link.symlink_to(tmp_path / "drive" / link.name)
    with pytest.raises(UserError, match=link.name):
        load(name, str(tmp_path))
    assert link.is_symlink()


def test_digits():
    digits = load("digits")
    assert (digits.train.images.shape, len(digits.test), digits.complete) == ((1201, 16, 16, 3), 596, True)
    assert np.abs(np.bincount(digits.train.labels) - 2 * np.bincount(digits.test.labels)).max() <= 2
    assert (digits.train.images.min(), digits.train.images.max()) == (0, 255)


def test_svhn(tmp_path, noise):
    from scipy.io import savemat

    images = noise(2, 32, 32, 3)
    for split in ("train", "test"):
        savemat(tmp_path / f"{split}_32x32.mat", {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10], [3]])})
    svhn = load("svhn", str(tmp_path))
    assert_array_equal(svhn.test.images, images)
    assert (svhn.train.labels.tolist(), svhn.complete, svhn.shifts_preserve_class) == ([0, 3], False, False)
    file = tmp_path / "test_32x32.mat"
    savemat(file, {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10]])})
    with pytest.raises(UserError, match="damaged"):
        load("svhn", str(tmp_path))
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(UserError, match="mat is missing, truncated"):
        load("svhn", str(tmp_path))


def test_kaggle_cats_and_dogs_are_split_and_cropped_as_published(save, tmp_path):
    for label, animal in enumerate(("cat", "dog")):
        for number in range(15):
            photo = np.pad(np.full((8, 8), 100 * label + number, np.uint8), ((0, 0), (4, 4)), constant_values=255)
            save(f"dogs-vs-cats/train/{animal}.{number}.jpg", photo, format="PNG")
    by_name, generator = np.array(sorted(range(15), key=str)), np.random.RandomState(0)
    cats, dogs = generator.permutation(by_name), 100 + generator.permutation(by_name)
    for directory in (tmp_path, tmp_path / "dogs-vs-cats"):
        dataset = load("cats_vs_dogs", str(directory), image_size=4)
        assert levels(dataset.train) == [*cats[:12], *dogs[:12]]
        assert levels(dataset.test) == [*cats[12:], *dogs[12:]]
        assert (dataset.test.labels.tolist(), dataset.complete) == ([0, 0, 0, 1, 1, 1], False)


@pytest.mark.parametrize("packed", [False, True])
def test_microsoft_cats_and_dogs_skip_corrupt_files(save, tmp_path, capsys, packed):
    for number in range(5):
        save(f"PetImages/Cat/{number}.jpg", 50 if number else b"")
        save(f"PetImages/Dog/{number}.jpg", 150)
    save("PetImages/Dog/Thumbs.db", b"")
    if packed:
        shutil.make_archive(str(tmp_path / "kagglecatsanddogs_5340"), "zip", tmp_path, "PetImages")
        shutil.rmtree(tmp_path / "PetImages")
    dataset = load("cats_vs_dogs", str(tmp_path))
    assert levels(dataset.train) == [50] * 3 + [150] * 4
    assert dataset.train.labels.tolist() == [0] * 3 + [1] * 4
    assert "Cat/0.jpg (empty file)" in capsys.readouterr().err


def test_tiny_imagenet(save, tmp_path):
    root = save("tiny-imagenet-200/wnids.txt", b"n02\nn01\n").parent
    for name, level in {"train/n01/images/a": 10, "train/n02/images/a": 20, "val/images/val_0": 30}.items():
        save(f"{root}/{name}.JPEG", level)
    save(f"{root}/val/val_annotations.txt", b"val_0.JPEG\tn02\t0\t0\t63\t63\n")
    dataset = load("tiny_imagenet", str(tmp_path))
    assert (dataset.classes, dataset.complete, dataset.test.images.shape) == (("n01", "n02"), False, (1, 64, 64, 3))
    assert (levels(dataset.train), dataset.train.labels.tolist()) == ([10, 20], [0, 1])
    assert (levels(dataset.test), dataset.test.labels.tolist()) == ([30], [1])
    (root / "val/images/val_0.JPEG").unlink()
    with pytest.raises(UserError, match=r"val_0.JPEG \(no such file\)"):
        load("tiny_imagenet", str(root))


def test_mvtec(save, tmp_path, monkeypatch):
    mask = np.zeros((8, 8), np.uint8)
    mask[:4, :2] = 255
    for category, level in (("bottle", 10), ("cable", 20)):
        for offset, name in enumerate(("train/good/0", "test/bent/0", "test/good/0", "test/good/1")):
            save(f"mvtec/{category}/{name}.png", level + offset)
        mask_file = save(f"mvtec/{category}/ground_truth/bent/0_mask.png", mask)
    monkeypatch.setitem(mvtec.FULL_COUNTS, "cable", (1, 3))
    everything, only_cable = (load("mvtec", str(tmp_path), 4, classes) for classes in ("all", "1"))
    assert (everything.complete, only_cable.complete, levels(only_cable.train)) == (False, True, [20])
    for dataset in (everything, only_cable):
        assert class_indices(dataset.classes, "cable") == [1]
        train, test = one_class(dataset, 1, 0, 0, seed=0)
        assert (levels(train), levels(test), test.ids.tolist()) == ([20], [21, 22, 23], [3, 4, 5])
        assert test.is_normal.tolist() == [False, True, True]
        assert np.argwhere(test.masks).tolist() == [[0, 0, 0], [0, 1, 0]]
        assert one_class(dataset, 1, 0, 2, seed=0)[1].is_normal.tolist() == [False, True]
    assert load("mvtec", str(tmp_path / "mvtec/bottle"), 4).classes == ("bottle",)
    save("mvtec/cable/ground_truth/bent/0_mask.png", mask[:4])
    with pytest.raises(UserError, match=r"0_mask.*is 8 x 4 pixels"):
        load("mvtec", str(tmp_path), 4)
    mask_file.rename(other := mask_file.with_name("1_mask.png"))
    with pytest.raises(UserError, match=r"0_mask.*no such file"):
        load("mvtec", str(tmp_path), 4)
    other.unlink()
    assert not load("mvtec", str(tmp_path), 4, "cable").test.masks.any(), "A category may come without masks."


def test_class_folders(save, tmp_path, capsys):
    for name, level in {"train/b/0": 4000, "train/a/0": 160, "test/a/1": 320, "test/other/0": 480}.items():
        save(f"{name}.png", np.full((5, 9), level, np.uint16))
    save("test/a/0.png", b"")
    dataset = load("folder", str(tmp_path))
    assert (dataset.classes, dataset.pixel_rule.value_range, levels(dataset.train)) == (
        ("a", "b"),
        (0, 4095),
        [10, 250],
    )
    assert (levels(dataset.test), dataset.test.labels.tolist(), dataset.test.ids.tolist()) == (
        [20, 30],
        [0, -1],
        [1, 2],
    )
    assert "0.png (empty file)" in capsys.readouterr().err


@pytest.mark.parametrize(("test_shape", "size"), [((6, 6), 6), ((6, 9), 64)])
def test_prepared_tfds(tmp_path, monkeypatch, test_shape, size):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class Shades(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "shades"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"photo": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["dark", "light"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(4, (6, 6)), "validation": self._generate_examples(2, test_shape)}

        def _generate_examples(self, count, shape):
            for key in range(count):
                yield key, {"photo": Image.new("RGB", shape, (200 * (key % 2), 0, 0)), "label": key % 2}

    Shades(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    for name, directory in (("tfds:shades", tmp_path), ("tfds:shades:1.0.0", tmp_path / "shades")):
        dataset = load(name, str(directory))
        assert (dataset.classes, dataset.train.images.shape) == (("dark", "light"), (4, size, size, 3))
        assert sorted(levels(dataset.test)) == [0, 200]
        assert_array_equal(levels(dataset.train), 200 * dataset.train.labels)
