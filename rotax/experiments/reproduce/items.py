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

    name: str
    label: str  # As in published.csv, if the paper has this row.
    benchmark: Benchmark
    config: str
    settings: Mapping[str, Any]
    item: str = ""  # Its figures are stored under the first item that has it, though others may show them too.


@dataclasses.dataclass(frozen=True)
class Item:
    name: str
    title: str  # A paper's table begins as its source in published.csv, such as "Two Sides, Table 1a".
    rows: Sequence[Row]
    metrics: Sequence[str]
    only: tuple[str, ...]  # Where the item is about some classes only.
    note: str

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
        of_table = [row for row in all_published() if f"{self.title},".startswith(f"{row.source},")]
        return [row for row in of_table if row.dataset == self.rows[0].benchmark.name and row.metric in self.metrics]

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
    _names("AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River SeaLake"),
    tuning_classes=("AnnualCrop", "HerbaceousVegetation", "Highway", "PermanentCrop", "River"),
    folder_images=27_000,
)
SVHN = Benchmark("svhn", "SVHN", tuple("0123456789"))
CATS_VS_DOGS = Benchmark("cats_vs_dogs", "Cat-vs-Dog", ("cat", "dog"))
MVTEC = Benchmark("mvtec", "MVTec AD", tuple(mvtec.FULL_COUNTS))
TINY_IMAGENET = Benchmark("tiny_imagenet", "Tiny-ImageNet", ("all",))

ITEMS: dict[str, Item] = {}


def _item(
    name: str, title: str, rows: list[Row], metrics: str = "auroc_fixed", only: str = "", note: str = ""
) -> list[Row]:
    """Adds it, and returns its rows for other items to share."""
    rows = [row if row.item else dataclasses.replace(row, item=name) for row in rows]
    ITEMS[name] = Item(name, title, rows, _names(metrics), _names(only), note)
    return rows


def _methods(benchmark: Benchmark, config: str, names: str, settings: Settings | None = None) -> list[Row]:
    """A row for each name in a list such as "csi csi+mask"."""
    rows = []
    for name in names.split():
        method, is_masked = name.removesuffix(MASKED), name.endswith(MASKED)
        chosen = {"method.name": method, "method.rotation_aware": is_masked, **(settings or {})}
        rows.append(Row(name, label_of(method, is_masked) or name, benchmark, config, chosen))
    return rows


def _among(rows: Sequence[Row], names: str) -> list[Row]:
    return [row for row in rows if row.name in names.split()]


_PAIRS = "csi csi+mask unicon unicon+mask"
_SHARES = "rai_fraction_train rai_fraction_test"
_VIEWPOINTS = "auroc_fixed auroc_anchor auroc_random"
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
_ON_TABLE_C = (
    "rotax's figures are on trucks, of which a quarter are replaced by dogs turned at random. The published"
    " ones are against the authors' labels of all ten classes, so the two cannot be compared."
    " Below the paper budget, a ResNet that trains here is the short recipe's smaller network."
)


def _add_two_sides() -> None:
    baselines = _methods(CIFAR10, "cifar10_rai", "geom rot rot_trans goad idecode")
    table_1a = _item("table-1a", "Two Sides, Table 1a", baselines + _methods(CIFAR10, "cifar10_by_rai", _PAIRS))
    rows = _methods(CIFAR100, "cifar100_rai", f"geom rot rot_trans goad {_PAIRS}")
    _item("table-1b", "Two Sides, Table 1b", rows)
    rows = _methods(CATS_VS_DOGS, "cats_vs_dogs_rai", f"rotnet denoising contrastive droc {_PAIRS}")
    _item("table-1c", "Two Sides, Table 1c", rows)

    whole_method = _among(table_1a, "unicon+mask")
    imagenet = Row("imagenet", "ImageNet ResNet-18", CIFAR10, "cifar10_transformations", _PRETRAINED)
    _item("table-a", "Two Sides, Table A", [*whole_method, imagenet], "rai_fraction_train rai_recall rai_precision")
    metrics = "rai_fraction_test auroc_rai auroc_non_rai"
    _item("table-b", "Two Sides, Table B", _among(table_1a, _PAIRS), metrics, only="airplane bird cat deer dog frog")
    alone = {"task": "transformations", "method.rotation_aware": False}
    rows = [Row(name, label, CIFAR10, "cifar10_planted", alone | its) for name, (label, its) in _ESTIMATES.items()]
    _item("table-c", "Two Sides, Table C", rows, "rai_recall rai_precision", only="truck", note=_ON_TABLE_C)
    pnda = Row("pnda", "PNDA", TINY_IMAGENET, "tiny_imagenet_probe", _PNDA)
    plain, masked = _methods(TINY_IMAGENET, "tiny_imagenet_probe", "simclr_pnda simclr_pnda+mask")
    rows = [pnda, dataclasses.replace(plain, label="SimCLR"), masked]
    _item("table-d", "Two Sides, Table D", rows, "rai_fraction_train probe_accuracy")
    rows = _methods(MVTEC, "mvtec_rai", "rotnet droc unicon_ha unicon_ha+mask")
    rows += _methods(MVTEC, "mvtec_cutpaste", "cutpaste")
    _item("table-e", "Two Sides, Table E", rows, "auroc_fixed pixel_auroc")

    rows = _methods(CIFAR10, "cifar10_correlation", "rot")
    _item("figure-1", "Two Sides, Figure 1", rows, "trajectory_r rotation_accuracy")
    _item("figure-3", "Two Sides, Figure 3", whole_method, "rai_fraction_test")
    _item("figure-4", "Two Sides, Figure 4", whole_method, metrics="")
    rows = _methods(CIFAR10, "cifar10_by_rai", "rot") + _among(table_1a, "csi")
    metrics = "rotation_accuracy_rai rotation_accuracy_non_rai auroc_rai auroc_non_rai"
    _item("figure-5", "Two Sides, Figure 5", rows, metrics)
    sets = ("vflip", "hflip", "shift", "rotation_vflip")
    rows = [Row(name, name, SVHN, "svhn_transformations", {"stage2.transformations": name}) for name in sets]
    _item("figure-6", "Two Sides, Figure 6", rows, _SHARES)


def _add_groc() -> None:
    for benchmark in (CIFAR10, CIFAR100, SVHN):
        name, title, config = benchmark.name, benchmark.title, f"{benchmark.name}_groc"
        rows = _methods(benchmark, config, "simclr_anchor gt mgt groc_ip groc_cl")
        table_1 = _item(f"groc-table-1-{name}", f"GROC, Table 1, {title}", rows, _VIEWPOINTS)
        rows = _methods(benchmark, config, "ocsvm dsvdd dsvdd_aug") + _among(table_1, "groc_ip groc_cl")
        table_2 = _item(f"groc-table-2-{name}", f"GROC, Table 2, {title}", rows, _VIEWPOINTS)
        _item(f"groc-figure-3-{name}", f"GROC, Figure 3, {title}", table_2, metrics="")
    metrics = f"{_VIEWPOINTS} auroc_brightness auroc_contrast auroc_sharpness auroc_temperature"
    _item("groc-figure-2", "GROC, Figure 2", _methods(CIFAR10, "cifar10_conditions", "mgt"), metrics, only="horse")
    _item("groc-figure-4", "GROC, Figure 4", _among(ITEMS["groc-table-1-svhn"].rows, "mgt groc_ip"), only="0")


def _add_those_of_neither_paper() -> None:
    rows = _among([*ITEMS["table-1a"].rows, *ITEMS["table-1b"].rows], _PAIRS)
    _item("mask-gain", "The mask's gain over Tables 1a and 1b", rows)
    for benchmark in (CIFAR10, CIFAR100, SVHN):
        rows = _methods(benchmark, f"{benchmark.name}_robust", "unicon+mask")
        _item(f"robust-{benchmark.name}", f"The robust score on {benchmark.title}", rows, _VIEWPOINTS)
    rows = _methods(EUROSAT, "cifar10_rai", "unicon unicon+mask", {"data.name": "folder", "data.image_size": 32})
    _item("eurosat", "EuroSAT at 32 pixels", rows, f"auroc_fixed {_SHARES}")
    rows = _methods(CIFAR10, "cifar10_rai", "upright+mask rotnet denoising contrastive droc")
    _item("other-methods", "Other methods on CIFAR-10", rows)


_add_two_sides()
_add_groc()
_add_those_of_neither_paper()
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
