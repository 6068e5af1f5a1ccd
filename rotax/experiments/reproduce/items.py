"""Every table and figure that can be reproduced, and the runs that each of them needs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rotax.config.files import configure
from rotax.config.keys import Settings, deciding
from rotax.config.usage import unused
from rotax.datasets import mvtec
from rotax.errors import unknown
from rotax.report.tables.published import Published, all_published, label_of
from rotax.system.digests import digest
from rotax.upgrade.settings import SETTINGS_VERSION, stored_settings

MASKED = "+mask"  # Ends the name of a row that trains with the rotation mask.


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    classes: tuple[str, ...]  # In the order of the papers' columns.
    tuning_classes: tuple[str, ...] = ()  # The short recipes and scores of UniCon, CSI and Rot were chosen on these.
    folder_images: int = 0  # For a set that is read as a folder of images: how many the whole set has.


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """One method on one benchmark. It is run once for each class and seed."""

    item: str  # Its figures are stored under this item, though others may show them too.
    name: str
    label: str  # As in published.csv, if the paper has this row.
    benchmark: Benchmark
    config: str
    settings: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Item:
    name: str
    title: str  # A paper's table begins as its source in published.csv, such as "Two Sides, Table 1a".
    rows: Sequence[Row]
    metrics: Sequence[str] = ("auroc_fixed",)
    only: tuple[str, ...] = ()  # Where the item is about some classes only.
    note: str = ""

    @property
    def all_classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for row in self.rows for name in row.benchmark.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.only or self.all_classes

    @property
    def tuning_classes(self) -> tuple[str, ...]:
        """None, unless the item compares UniCon with others on all classes."""
        return self.rows[0].benchmark.tuning_classes if _among(self.rows, "unicon") and not self.only else ()

    @property
    def published(self) -> list[Published]:
        place = self.rows[0].benchmark.name
        alike = [row for row in all_published() if row.dataset == place and row.metric in self.metrics]
        return [row for row in alike if f"{self.title},".startswith(f"{row.source},")]

    @property
    def runs(self) -> int:
        """For one seed."""
        return sum(len(self.only or row.benchmark.classes) for row in self.rows)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CIFAR10 = Benchmark(
    "cifar10",
    "CIFAR-10",
    classes=_names("airplane automobile bird cat deer dog frog horse ship truck"),
    tuning_classes=("airplane", "bird", "cat", "deer"),
)
CIFAR100 = Benchmark(
    "cifar100",
    "CIFAR-100",
    classes=_names(
        """aquatic_mammals fish flowers food_containers fruit_and_vegetables household_electrical_devices
        household_furniture insects large_carnivores large_man-made_outdoor_things large_natural_outdoor_scenes
        large_omnivores_and_herbivores medium_mammals non-insect_invertebrates people reptiles small_mammals
        trees vehicles_1 vehicles_2"""
    ),
    tuning_classes=("flowers", "household_electrical_devices", "insects"),
)
EUROSAT = Benchmark(
    "eurosat",
    "EuroSAT",
    classes=_names(
        "AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River SeaLake"
    ),
    tuning_classes=("AnnualCrop", "HerbaceousVegetation", "Highway", "PermanentCrop", "River"),
    folder_images=27_000,
)
SVHN = Benchmark("svhn", "SVHN", tuple("0123456789"))
CATS_VS_DOGS = Benchmark("cats_vs_dogs", "Cat-vs-Dog", ("cat", "dog"))
MVTEC = Benchmark("mvtec", "MVTec AD", tuple(mvtec.FULL_COUNTS))
TINY_IMAGENET = Benchmark("tiny_imagenet", "Tiny-ImageNet", ("all",))


def _methods(item: str, benchmark: Benchmark, config: str, names: str, settings: Settings | None = None) -> list[Row]:
    """A row for each name in a list such as "csi csi+mask"."""
    rows = []
    for name in names.split():
        method, is_masked = name.removesuffix(MASKED), name.endswith(MASKED)
        chosen = {"method.name": method, "method.rotation_aware": is_masked, **(settings or {})}
        rows.append(Row(item, name, label_of(method, is_masked) or name, benchmark, config, chosen))
    return rows


def _among(rows: Sequence[Row], names: str) -> list[Row]:
    return [row for row in rows if row.name in names.split()]


# Rotation Has Two Sides.

_PAIRS = "csi csi+mask unicon unicon+mask"
_ROWS_1A = [
    *_methods("table-1a", CIFAR10, "cifar10_rai", "geom rot rot_trans goad idecode"),
    *_methods("table-1a", CIFAR10, "cifar10_by_rai", _PAIRS),
]
_ROWS_1B = _methods("table-1b", CIFAR100, "cifar100_rai", f"geom rot rot_trans goad {_PAIRS}")
_VIT = {"stage1.network.name": "vit", "stage1.network.width": 768, "stage1.network.depth": 12}
_SUPERVISED = {"stage1.method": "supervised"}
_PRETRAINED = {"stage1.method": "pretrained"}
_PNDA = {"method.mask_source": "pnda"}
_ESTIMATES: dict[str, tuple[str, Settings]] = {
    "pnda": ("PNDA, ResNet-18, supervised on CIFAR-10", _PNDA),
    "vit": ("Stage II, ViT-B/16, self-supervised on one-class CIFAR-10", _VIT),
    "vit_supervised": ("Stage II, ViT-B/16, supervised on CIFAR-10", _VIT | _SUPERVISED),
    "resnet": ("Stage II, ResNet-18, self-supervised on one-class CIFAR-10", {}),
    "resnet_supervised": ("Stage II, ResNet-18, supervised on CIFAR-10", _SUPERVISED),
    "resnet_imagenet": ("Stage II, ResNet-18, supervised on ImageNet-1K", _PRETRAINED),
}
_ESTIMATE_ALONE = {"task": "transformations", "method.rotation_aware": False}
_SHARES = ("rai_fraction_train", "rai_fraction_test")

_TWO_SIDES = [
    Item("table-1a", "Two Sides, Table 1a", _ROWS_1A),
    Item("table-1b", "Two Sides, Table 1b", _ROWS_1B),
    Item(
        "table-1c",
        "Two Sides, Table 1c",
        _methods("table-1c", CATS_VS_DOGS, "cats_vs_dogs_rai", f"rotnet denoising contrastive droc {_PAIRS}"),
    ),
    Item(
        "table-a",
        "Two Sides, Table A",
        [
            *_among(_ROWS_1A, "unicon+mask"),
            Row("table-a", "imagenet", "ImageNet ResNet-18", CIFAR10, "cifar10_transformations", _PRETRAINED),
        ],
        metrics=("rai_fraction_train", "rai_recall", "rai_precision"),
    ),
    Item(
        "table-b",
        "Two Sides, Table B",
        _among(_ROWS_1A, _PAIRS),
        metrics=("rai_fraction_test", "auroc_rai", "auroc_non_rai"),
        only=_names("airplane bird cat deer dog frog"),
    ),
    Item(
        "table-c",
        "Two Sides, Table C",
        [
            Row("table-c", name, label, CIFAR10, "cifar10_planted", _ESTIMATE_ALONE | settings)
            for name, (label, settings) in _ESTIMATES.items()
        ],
        metrics=("rai_recall", "rai_precision"),
        only=("truck",),
        note=(
            "rotax's figures are on trucks, of which a quarter are replaced by dogs turned at random. The published"
            " ones are against the authors' labels of all ten classes, so the two cannot be compared."
            " Below the paper budget, a ResNet that trains here is the short recipe's smaller network."
        ),
    ),
    Item(
        "table-d",
        "Two Sides, Table D",
        [
            Row("table-d", "pnda", "PNDA", TINY_IMAGENET, "tiny_imagenet_probe", _PNDA),
            *_methods("table-d", TINY_IMAGENET, "tiny_imagenet_probe", "simclr_pnda simclr_pnda+mask"),
        ],
        metrics=("rai_fraction_train", "probe_accuracy"),
    ),
    Item(
        "table-e",
        "Two Sides, Table E",
        [
            *_methods("table-e", MVTEC, "mvtec_rai", "rotnet droc unicon_ha unicon_ha+mask"),
            *_methods("table-e", MVTEC, "mvtec_cutpaste", "cutpaste"),
        ],
        metrics=("auroc_fixed", "pixel_auroc"),
    ),
    Item(
        "figure-1",
        "Two Sides, Figure 1",
        _methods("figure-1", CIFAR10, "cifar10_correlation", "rot"),
        metrics=("trajectory_r", "rotation_accuracy"),
    ),
    Item("figure-3", "Two Sides, Figure 3", _among(_ROWS_1A, "unicon+mask"), metrics=("rai_fraction_test",)),
    Item("figure-4", "Two Sides, Figure 4", _among(_ROWS_1A, "unicon+mask"), metrics=()),
    Item(
        "figure-5",
        "Two Sides, Figure 5",
        [*_methods("figure-5", CIFAR10, "cifar10_by_rai", "rot"), *_among(_ROWS_1A, "csi")],
        metrics=("rotation_accuracy_rai", "rotation_accuracy_non_rai", "auroc_rai", "auroc_non_rai"),
    ),
    Item(
        "figure-6",
        "Two Sides, Figure 6",
        [
            Row("figure-6", name, name, SVHN, "svhn_transformations", {"stage2.transformations": name})
            for name in ("vflip", "hflip", "shift", "rotation_vflip")
        ],
        metrics=_SHARES,
    ),
]

# GROC.

_VIEWPOINTS = ("auroc_fixed", "auroc_anchor", "auroc_random")
_PHOTOMETRIC = ("auroc_brightness", "auroc_contrast", "auroc_sharpness", "auroc_temperature")


def _groc_items(benchmark: Benchmark) -> list[Item]:
    """Tables 1 and 2 and Figure 3, on one benchmark."""
    name, title, config = benchmark.name, benchmark.title, f"{benchmark.name}_groc"
    first = _methods(f"groc-table-1-{name}", benchmark, config, "simclr_anchor gt mgt groc_ip groc_cl")
    others = _methods(f"groc-table-2-{name}", benchmark, config, "ocsvm dsvdd dsvdd_aug")
    second = others + _among(first, "groc_ip groc_cl")
    return [
        Item(f"groc-table-1-{name}", f"GROC, Table 1, {title}", first, _VIEWPOINTS),
        Item(f"groc-table-2-{name}", f"GROC, Table 2, {title}", second, _VIEWPOINTS),
        Item(f"groc-figure-3-{name}", f"GROC, Figure 3, {title}", second, metrics=()),
    ]


_GROC_ON_SVHN = _groc_items(SVHN)
_GROC = [
    *_groc_items(CIFAR10),
    *_groc_items(CIFAR100),
    *_GROC_ON_SVHN,
    Item(
        "groc-figure-2",
        "GROC, Figure 2",
        _methods("groc-figure-2", CIFAR10, "cifar10_conditions", "mgt"),
        metrics=_VIEWPOINTS + _PHOTOMETRIC,
        only=("horse",),
    ),
    Item("groc-figure-4", "GROC, Figure 4", _among(_GROC_ON_SVHN[0].rows, "mgt groc_ip"), only=("0",)),
]

# In neither paper.


def _robust_item(benchmark: Benchmark) -> Item:
    name = f"robust-{benchmark.name}"
    rows = _methods(name, benchmark, f"{benchmark.name}_robust", "unicon+mask")
    return Item(name, f"The robust score on {benchmark.title}", rows, _VIEWPOINTS)


_EUROSAT_AT_32 = {"data.name": "folder", "data.image_size": 32}
_OURS = [
    Item("mask-gain", "The mask's gain over Tables 1a and 1b", _among(_ROWS_1A + _ROWS_1B, _PAIRS)),
    *map(_robust_item, (CIFAR10, CIFAR100, SVHN)),
    Item(
        "eurosat",
        "EuroSAT at 32 pixels",
        _methods("eurosat", EUROSAT, "cifar10_rai", "unicon unicon+mask", _EUROSAT_AT_32),
        metrics=("auroc_fixed", *_SHARES),
    ),
    Item(
        "other-methods",
        "Other methods on CIFAR-10",
        _methods("other-methods", CIFAR10, "cifar10_rai", "upright+mask rotnet denoising contrastive droc"),
    ),
]

ITEMS = {item.name: item for item in [*_TWO_SIDES, *_GROC, *_OURS]}
ROWS = {(row.item, row.name): row for item in ITEMS.values() for row in item.rows}


def chosen_items(names: Sequence[str]) -> list[Item]:
    """All of them if none is named. "groc-table-1" stands for every item whose name goes on from it."""
    chosen: dict[str, Item] = {}
    for name in names:
        matches = {known: item for known, item in ITEMS.items() if f"{known}-".startswith(f"{name.lower()}-")}
        if not matches:
            raise unknown("item", name, ITEMS)
        chosen |= matches
    return list((chosen or ITEMS).values())


def settings_of(row: Row, budget: str, overrides: Mapping[str, Any]) -> Settings:
    """Every setting of the row's runs. One that makes no sense is refused."""
    return configure(f"{row.config}:{budget}", {**row.settings, **overrides})[1].settings


def recipe_of(row: Row, budget: str) -> str:
    """A digest of the settings that decide the row's figures. Neither a new key nor a new default changes it."""
    settings, unstated = settings_of(row, budget, {}), stored_settings({"settings_version": SETTINGS_VERSION})
    read = deciding(settings).keys() - unused(settings).keys()
    return digest({key: settings[key] for key in read if settings[key] != unstated[key]})
