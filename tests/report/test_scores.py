import numpy as np

from rotax.report.scores import Suspect, write_score_report
from tests.report.pages import Page

BLACK = np.zeros((8, 8, 3), np.uint8)


def report(tmp_path, **changes):
    arguments = {
        "normality": np.linspace(-1, 0, 40),
        "calibration": np.linspace(-0.5, 0, 19),
        "threshold": -0.5,
        "false_alarm_rate": 0.05,
        "anomalous_count": 20,
        "unreadable": [],
        "suspects": [],
        "facts": {"method": "patch"},
    }
    write_score_report(tmp_path / "report.html", **arguments | changes)
    return Page(tmp_path / "report.html")


def test_shows_the_threshold_and_each_suspect_beside_its_neighbours(tmp_path):
    suspect = Suspect("<i>.png", BLACK, -0.98, 0.05, "anomalous", [("good.png", BLACK + 7)], None)
    page = report(tmp_path, suspects=[suspect], unreadable=[("b\udcff.png", "truncated")])
    assert "20 of 40 images flagged as anomalous, at a false-alarm rate of 5%." in page.texts
    assert "threshold -0.5" in page.charts()[0]
    assert {"<i>.png", "anomalous · normality -0.98 · p = 0.05", "b\\udcff.png", "truncated"} <= set(page.texts)
    assert [image.max() for image in page.pictures("<i>.png")] == [0, 7]


def test_heat_maps_share_one_scale_and_lie_where_the_defect_is(tmp_path):
    corner = np.array([[0.0, 1.0], [0.0, 0.0]])
    suspects = [Suspect("a", BLACK, -1, None, "", [], corner), Suspect("b", BLACK, -1, None, "", [], corner / 4)]
    strong, weak = (image.sum(axis=2) for image in report(tmp_path, suspects=suspects).pictures("anomaly map"))
    assert strong[0, -1] > 2 * weak[0, -1] > 10 * weak[-1, 0]
    assert strong[-1, 0] == weak[-1, 0]


def test_without_a_threshold_or_a_readable_image(tmp_path):
    page = report(tmp_path, threshold=None, normality=np.empty(0), unreadable=[("a.png", "empty")] * 300)
    assert page.sections == ["Unreadable files", "Details"]
    assert {"300 files could not be read", "The first 200 are listed."} <= set(page.texts)
    assert "anomalous" not in page.text
