import itertools
import random
from statistics import fmean
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from rotax.config.keys import KEYS, Role
from rotax.errors import UserError
from rotax.report.tables.metrics import METRICS
from rotax.report.tables.published import all_published
from rotax.report.tables.render import render, summary, tables
from rotax.report.tables.series import into_series
from rotax.report.text import as_markdown
from tests.experiments.made_up_runs import made_up_run

FIXED = "cifar10: AUROC, fixed viewpoint"
PAIRED = "cifar10: paired differences in AUROC, fixed viewpoint"


def printed(runs, **options):
    """The Markdown tables by title, with their whole labels, each row a dict by column."""
    found = {}
    with mock.patch("rotax.report.tables.render.LONGEST_LABEL", 10_000):
        markdown = render(runs, "markdown", **options)
    for text in markdown.split("### ")[1:]:
        title, *lines = text.splitlines()
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|"))
        found[title] = [dict(zip(header, row, strict=True)) for row in rows]
    return found


def row(table, method):
    return next(list(line.values())[1:] for line in table if line["Method"] == method)


def test_published_means_agree_with_their_classes_but_for_the_papers_known_slips():
    off = set()
    for line in all_published():
        assert line.metric.partition("_vs_")[0] in METRICS
        if line.by_class:
            assert len(line.by_class) == line.class_count
            if (
                abs(fmean(cell.value for cell in line.by_class.values()) - line.mean.value)
                > 0.7 / 10**line.mean.decimals
            ):
                off.add((line.table, line.metric))
    assert off == {("A", "rai_recall"), ("A", "rai_precision"), ("B", "rai_fraction_test")}


def test_mean_and_deviation_over_seeds_with_the_published_row_below():
    runs = [made_up_run(index=i, seed=s, auroc=0.8 + i / 100 + s / 50) for i in range(10) for s in range(3)]
    ours, theirs, *others = printed(runs + runs[:4])[FIXED]
    columns = ("Method", "Setting", "Seeds", "airplane", "Mean")
    assert [ours[name] for name in columns] == ["csi", "full recipe", "3", "82.0 ±2.0", "86.5 ±2.0"]
    assert [theirs[name] for name in columns] == ["CSI", "published: Two Sides, Table 1a", "", "89.9 ±0.1", "94.3"]
    assert [line["Method"] for line in others].count("GROC-IP") == 1
    assert render(runs[::-1], "csv") == render(runs, "csv")


def test_means_over_different_classes_are_not_passed_off_as_comparable():
    runs = [made_up_run(index=i, budget="cpu", subset=True) for i in (0, 1, 3)] + [made_up_run("geom", 1, auroc=0.9)]
    table = printed(runs)[FIXED]
    assert row(table, "csi")[0] == "cpu budget; subset of the data; 3 of 10 classes"
    assert row(table, "geom") == ["1 of 10 classes", "1", "", "90.0", "", "90.0†", ""]
    assert row(table, "CSI")[-2:] == ["91.8", "94.3"]
    assert row(table, "CutPaste")[-2:] == ["", "69.4"]


def test_one_mvtec_category_is_not_the_whole_data_set():
    (table,) = printed([made_up_run("droc", dataset="mvtec", normal_class="bottle", class_count=1)]).values()
    assert row(table, "droc")[0] == "1 of 15 classes"
    assert row(table, "DROC")[-2:] == ["", "86.5"]


def test_a_missing_seed_leaves_the_mean_without_a_deviation():
    runs = [made_up_run(index=0, auroc=0.6), made_up_run(index=0, seed=1, auroc=0.8), made_up_run(index=1, auroc=0.9)]
    assert row(printed(runs)[FIXED], "csi")[1:5] == ["1 to 2", "70.0 ±14.1", "90.0", "80.0"]


def test_outside_data_has_a_table_of_its_own():
    shown = printed([made_up_run(), made_up_run("knn", outside_data=True)])
    assert [line["Method"] for line in shown[f"{FIXED}, with an encoder pretrained on outside data"]] == ["knn"]
    assert "knn" not in [line["Method"] for line in shown[FIXED]]


def test_a_class_with_planted_images_has_a_table_of_its_own_without_published_rows():
    planted = made_up_run(overrides={"data.no_up_class": "dog", "data.no_up_share": 0.25})
    found = printed([planted, made_up_run()])
    assert [line["Method"] for line in found["cifar10 (dog planted): AUROC, fixed viewpoint"]] == ["csi"]
    assert found[FIXED] == printed([made_up_run()])[FIXED]


def test_differences_pair_the_same_class_and_seed_and_only_across_the_mask():
    masked = {"mask": True, "overrides": {"stage2.epochs": 5}}
    runs = [
        *(made_up_run(seed=seed, auroc=auroc) for seed, auroc in enumerate([0.70, 0.80, 0.10])),
        *(made_up_run(seed=seed, auroc=auroc, **masked) for seed, auroc in enumerate([0.73, 0.79])),
        made_up_run(index=1, **masked),
        made_up_run(mask=True, overrides={"train.epochs": 1}),
        made_up_run("unicon", mask=True),
    ]
    (line,) = printed(runs)[PAIRED]
    assert (line["Method"], line["Pairs higher"]) == ("csi + mask minus csi", "1 of 2")
    assert (line["airplane"], line["automobile"], line["Mean"]) == ("+1.0 ±2.8", "", "+1.00† ±2.83")


def test_flips_are_not_compared_with_the_published_rotations():
    run = made_up_run(task="transformations", transformations="vflip", metrics={"rai_fraction_train": 0.5})
    assert [line["Method"] for table in printed([run]).values() for line in table] == ["stage II (vflip)"]


def test_a_multi_class_run_has_one_figure_beside_table_d():
    run = made_up_run("simclr", None, task="multi_class", dataset="tiny_imagenet", metrics={"probe_accuracy": 0.3})
    (table,) = printed([run]).values()
    assert [(line["Method"], line["Mean"]) for line in table] == [
        ("simclr", "30.0"),
        ("PNDA", "37.17"),
        ("SimCLR + mask", "39.76"),
    ]


def test_an_unknown_metric_is_shown_as_it_is():
    assert printed([made_up_run(metrics={"entropy": 1.25})])["cifar10: entropy"][0]["Mean"] == "1.250"


def test_a_mask_from_a_pretrained_stage_one_is_paired_with_its_baseline():
    runs = [made_up_run(), made_up_run(mask=True, auroc=0.83, outside_data=True, weights="0123456789ab")]
    (row,) = printed(runs)[PAIRED]
    assert (row["Method"], row["Mean"]) == ("csi + mask minus csi", "+3.00")


@pytest.mark.parametrize("key", [name for name, key in KEYS.items() if key.role is Role.LOCATES])
def test_the_place_of_a_file_does_not_split_a_row(key):
    runs = [made_up_run(index=index, config={key: f"/copy{index}"}) for index in range(2)]
    assert len(into_series(runs)) == 1


def swept(settings, **fields):
    return made_up_run(overrides=settings, **fields)


def test_each_swept_key_has_a_column_and_rows_follow_its_values():
    runs = [
        swept({"train.batch_size": size, "train.momentum": 0.5} | share, auroc=size / 1000)
        for size in (100, 20)
        for share in ({"data.contamination": 0.05}, {})
    ]
    table = printed(runs, ours=True)[FIXED]
    columns = ("data.contamination", "train.batch_size", "Mean")
    assert [[line[name] for name in columns] for line in table] == [
        *(["0.0", "20", "2.0"], ["0.0", "100", "10.0"], ["0.05", "20", "2.0"], ["0.05", "100", "10.0"])
    ]
    assert {line["Setting"] for line in table} == {"train.momentum=0.5; 1 of 10 classes"}


@pytest.mark.parametrize(("key", "digest"), [("network.weights", "weights"), ("data.dir", "data_fingerprint")])
def test_a_swept_path_has_a_column_if_the_files_differ(key, digest):
    network = {"network.name": "resnet18"}
    runs = [made_up_run("knn", config=network | {key: f"/{name}"}, **{digest: name}) for name in ("first", "second")]
    assert [line[key] for line in printed(runs, ours=True)[FIXED]] == ["/first", "/second"]


def test_a_metric_s_short_name_covers_each_outlier_set():
    metrics = dict.fromkeys(["auroc_fixed", "auroc_fixed_vs_cifar100", "auroc_fixed_vs_svhn"], 0.5)
    runs = [made_up_run(outliers=["svhn", "cifar100"], metrics=metrics)]
    assert len(printed(runs)) == 3 and printed(runs, metrics=["auroc"]) == printed(runs)


def test_the_mask_s_gain_is_given_for_each_swept_value():
    runs = [
        swept({"data.contamination": share}, mask=mask, auroc=0.8 + mask * share)
        for share in (0.05, 0.1)
        for mask in (False, True)
    ]
    table = printed(runs)[PAIRED]
    assert [(line["data.contamination"], line["Mean"]) for line in table] == [("0.05", "+5.00"), ("0.1", "+10.00")]


def test_no_unused_setting_is_printed():
    text = render([swept({"train.epochs": 0.0, "train.steps": 50, "stage2.pools": 64})], "csv")
    assert "train.steps=50" in text and "train.epochs" not in text and "stage2" not in text


def test_metrics_are_chosen_by_name_or_for_every_viewpoint():
    runs = [made_up_run(metrics=dict.fromkeys(["auroc_fixed", "auroc_own_fixed", "aupr_fixed", "aupr_anchor"], 0.5))]
    titles = ["cifar10: AUPR, fixed viewpoint", "cifar10: AUPR, anchor viewpoint", FIXED]
    assert list(printed(runs, metrics=["aupr", "auroc_fixed"])) == titles
    with pytest.raises(UserError, match="Unknown metric"):
        render(runs, metrics=["fpr95"])


def test_published_rows_stand_only_beside_their_own_protocol():
    for fields in ({"anomalous_class": "airplane"}, {"outliers": ["svhn"]}, {"joined_classes": ["cat", "dog"]}):
        assert "published" not in render([made_up_run(**fields)])
    metrics = {"auroc_fixed": 0.8, "auroc_fixed_vs_cifar100": 0.7, "auroc_fixed_vs_svhn": 0.9}
    shown = printed([made_up_run(index=None, outliers=["svhn", "cifar100"], metrics=metrics)]).values()
    assert [[line["Mean"] for line in table] for table in shown] == [["80.0"], ["70.0", "89.2"], ["90.0", "99.8"]]


def test_long_labels_and_a_narrow_terminal_lose_nothing():
    runs = [made_up_run(index=index, budget="cpu", subset=True, auroc=0.5 + index / 100) for index in range(9)]
    (table,) = tables(into_series(runs), "auroc_fixed", ours=True)
    narrow = as_markdown([table], width=130)
    assert narrow.count("###") == 2 and max(map(len, narrow.splitlines())) <= 130
    for text in (narrow, render(runs, ours=True)):
        assert all(str(cell) in text for cell in (*table.header, *table.rows[0].cells))


def test_each_cell_is_the_mean_of_runs_that_differ_only_in_their_seed():
    traits = {
        "method": ["csi", "mine"],
        "code": ["aaaaaaaa", "bbbbbbbb"],
        "batch_size": [10, 20],
        "rotax_code": ["before", "after"],
        "mask": [False, True],
        "label_set": ["label1", "label2"],
        "train_set": ["train1", "train2"],
        "test_set": ["test01", "test02"],
        "normal_class": ["ant", "cat", "Mean"],
    }
    for case in range(40):
        generator = random.Random(case)
        choices = {name: values[: generator.randint(1, len(values))] for name, values in traits.items()}
        kinds = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
        runs, expected = [], []
        for kind in generator.sample(kinds, min(len(kinds), 8)):
            aurocs = {seed: generator.random() for seed in generator.sample(range(4), generator.randint(1, 3))}
            expected.append((kind["normal_class"], round(100 * fmean(aurocs.values()), 6)))
            settings = {"train.batch_size": kind.pop("batch_size")}
            for seed, auroc in aurocs.items():
                # Neither a class's index, nor the images that a seed drew, nor the hardware tells runs apart.
                drawn = {
                    "data_fingerprint": f"{generator.random()}",
                    "hardware": generator.choice("AB"),
                    "subset": True,
                }
                run = swept(settings, index=generator.randrange(2), seed=seed, auroc=auroc, **kind, **drawn)
                runs += [run] * generator.randint(1, 2)
        generator.shuffle(runs)
        table = tables(into_series(runs), "auroc_fixed", ours=True)[0]
        columns = range(table.header.index("Seeds") + 1, len(table.header) - 1)
        cells = [(table.header[it], line.cells[it]) for line in table.rows for it in columns if line.cells[it]]
        assert sorted((name, round(cell.value, 6)) for name, cell in cells) == sorted(expected), case


def images(test="test01", train="train1", drawn=""):
    return {"train_set": train, "test_set": test, "test_fingerprint": test + drawn}


def test_rows_of_other_images_or_code_say_so_in_the_order_in_which_they_ran():
    runs = [
        made_up_run("mine", plugin="mine.py", code="zzzzzz", finished="2030-01-01", **images()),
        made_up_run("mine", plugin="mine.py", code="aaaaaa", finished="2030-01-02", **images()),
        made_up_run("geom", left_out=20, **images("test02")),
    ]
    assert [line["Setting"].removesuffix("; 1 of 10 classes") for line in printed(runs, ours=True)[FIXED]] == [
        "test images left out as trained on: 20; test_set=test02",
        "code=zzzzzz; test_set=test01",
        "code=aaaaaa; test_set=test01",
    ]


@pytest.mark.parametrize(("subset", "seeds", "rows"), [(False, (0, 1), 2), (True, (0, 0), 2), (True, (0, 1), 1)])
def test_records_that_name_no_set_are_told_apart_where_their_images_show_two(subset, seeds, rows):
    runs = [
        made_up_run(seed=seed, subset=subset, data_fingerprint=name) for seed, name in zip(seeds, "ab", strict=True)
    ]
    assert len(into_series(runs)) == rows


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (images(), images("test02")),
        (images(), images(train="train2")),
        (images(), images(drawn="fewer")),
        ({"data_fingerprint": "one"}, {"data_fingerprint": "another"}),
    ],
)
def test_runs_on_other_images_are_never_paired(before, after):
    assert "paired" in render([made_up_run(**before), made_up_run(mask=True, **before)])
    runs = [made_up_run(**before), made_up_run(mask=True, **after)]
    assert "paired" not in render(runs)
    with pytest.raises(UserError, match="seed and images"):
        render(runs, baseline="csi")


@pytest.mark.parametrize("field", ["code", "rotax_code"])
def test_the_mask_is_not_paired_across_an_edit(field):
    runs = [made_up_run("mine", mask=mask, plugin="mine.py", **{field: str(mask)}) for mask in (False, True)]
    assert "paired" not in render(runs)


@pytest.mark.parametrize(
    ("difference", "remark"),
    [
        ({"overrides": {"train.batch_size": 7}}, "against train.batch_size=128"),
        ({"budget": "cpu"}, "against paper budget"),
        ({"rotax_code": "edited"}, "against rotax_code=before"),
    ],
)
def test_a_difference_says_what_its_baseline_does_not_share(difference, remark):
    def setting(**of_baseline):
        runs = [
            made_up_run("mine", **{"rotax_code": "before"} | difference),
            made_up_run("csi", **{"rotax_code": "before"} | of_baseline),
        ]
        return printed(runs, baseline="csi")[PAIRED][0]["Setting"]

    assert remark in setting() and "against" not in setting(**difference)


def test_a_difference_names_no_setting_that_both_rows_have():
    runs = [made_up_run("mine"), made_up_run("csi"), made_up_run("csi", index=1, config={"train.batch_size": 7})]
    (line,) = printed(runs, baseline="csi")[PAIRED]
    assert "against" not in line["Setting"]


def test_a_seed_that_was_asked_for_again_after_an_edit_stays_in_its_row():
    runs = [made_up_run(seed=seed, rotax_code="before") for seed in (0, 1)]
    runs[1]["changed_code"] = "rotax/methods/csi.py"
    (series,) = into_series(runs)
    assert "made by earlier code" in series.caveats()


@pytest.mark.parametrize(("classes", "seeds"), [(5, 2), (1, 4)])
def test_the_interval_against_a_method_is_that_of_a_paired_t_test(classes, seeds, rng):
    ours, theirs = rng.uniform(0.7, 0.9, (2, classes, seeds))
    runs = [made_up_run("geom", 9), made_up_run("mine", seed=7, auroc=0.1)]  # Neither has a partner.
    for index, seed in np.ndindex(classes, seeds):
        runs.append(made_up_run("mine", index, seed, auroc=ours[index, seed]))
        runs.append(made_up_run("csi", index, seed, mask=True, auroc=theirs[index, seed]))
    (line,) = printed(runs, baseline="csi+mask")[PAIRED]
    samples = (100 * (it.mean(axis=1) if classes > 1 else it[0]) for it in (ours, theirs))
    low, high = stats.ttest_rel(*samples).confidence_interval()
    assert (line["Method"], line["95% interval"]) == ("mine minus csi + mask", f"{low:+.2f} to {high:+.2f}")
    assert line["Mean"].startswith(f"{(low + high) / 2:+.2f}") and "in common: geom" in render(
        runs, baseline="csi+mask"
    )
    with pytest.raises(UserError, match=r"Choose from: csi \+ mask, geom, mine"):
        render(runs, baseline="unicon")


def test_in_a_sweep_each_row_is_set_against_the_baseline_with_its_settings():
    runs = [
        swept({"train.steps": steps}, method=method, auroc=steps / 100 + gain)
        for steps in (10, 20)
        for method, gain in (("csi", 0), ("unicon", 0.03))
    ]
    table = printed(runs, baseline="csi")[PAIRED]
    assert [(line["train.steps"], line["Mean"]) for line in table] == [("10", "+3.00"), ("20", "+3.00")]


def test_a_run_prints_the_turns_first_and_its_auroc_last():
    metrics = dict.fromkeys(["auroc_fixed", "auroc_own_fixed", "aupr_fixed", "rai_fraction_train"], 0.5)
    preserved = {"90": 0.0, "180": 0.75, "270": 0.0}
    text = summary([made_up_run(metrics=metrics), made_up_run(mask=True, metrics=metrics, preserved=preserved)])
    titles = [line.removeprefix("### ") for line in text.splitlines() if line.startswith("###")]
    assert (titles[0], titles[-1]) == ("cifar10: which turns each class tolerates", FIXED)
    assert "|180°|75.0|" in text.replace(" ", "") and "AUPR" not in text and "RAI" not in text
