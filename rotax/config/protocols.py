"""Checking the keys that say which images are normal and which are anomalies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rotax.config.keys import Settings, checked
from rotax.datasets import benchmarks
from rotax.errors import UserError, unknown
from rotax.system.arguments import split_list
from rotax.system.files import local_path


def located_outliers(value: Any) -> str:
    """`data.outliers` with each folder's path made absolute. A data set's name wins over a folder's."""
    items = []
    for item in split_list(checked("data.outliers", value)):
        if item == benchmarks.FOLDER:
            raise UserError("In data.outliers a folder is given by its path, such as ./photos.")
        if not benchmarks.is_name(item):
            if not local_path(item).is_dir():
                unknown_name = unknown("outlier set", item, benchmarks.PUBLISHED)
                raise UserError(f"{unknown_name} No folder has that path either.")
            item = str(local_path(item).resolve())
        if "," in item:
            raise UserError(f"data.outliers is a list with commas, so it cannot hold {item}. Move the folder.")
        items.append(item)
    return ",".join(items)


def check_protocol(settings: Settings) -> None:
    if reason := next(_conflicts(settings), None):
        raise UserError(reason)


def _conflicts(settings: Settings) -> Iterator[str]:
    name, normal, outliers = settings["data.name"], settings["data.normal"], split_list(settings["data.outliers"])
    choices = f"a folder, or any of {benchmarks.other_names(name)}"
    if settings["task"] == "multi_class" and (normal != "one" or outliers or settings["data.contamination"]):
        yield "task=multi_class has no anomalies. Leave out data.normal, data.outliers and data.contamination."
    if normal == "all" and not outliers:
        yield f"data.normal=all leaves no class to be the anomaly. Set data.outliers to {choices}."
    if normal == "all" and settings["stage1.method"] == "supervised":
        yield "data.normal=all has no labels for stage1.method=supervised. Choose simclr or pretrained."
    if normal == "all-but" and outliers:
        yield "data.normal=all-but takes its anomalies from data.classes. With data.outliers, choose one or all."
    if name in outliers:
        yield f"{name} is the normal set, so it cannot be in data.outliers. Give {choices}."
    short_names = [Path(item).name for item in outliers]
    if len(set(short_names)) < len(outliers):
        yield "Each outlier set gets a figure under its name, and two have the same name. Rename one folder."
