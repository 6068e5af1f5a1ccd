import numpy as np

from rotax.report.audit import Audited, write_audit_report
from tests.report.pages import Page


def test_contact_sheet_shows_turned_images_before_and_after(tmp_path):
    image = np.zeros((2, 3, 3), np.uint8)
    image[0, -1] = 255
    write_audit_report(
        tmp_path / "report.html",
        counts={"upright": 6, "turned": 2},
        advice=[("Rotation", False, "Few fit once turned."), ("Flip", True, "Most fit.")],
        headline="2 of 8 images look turned.",
        examples={"turned": [Audited("t.png", image, 90, 0.9)], "upright": [Audited("u.png", image, 0, 0.8)]},
        unreadable=[],
        facts={},
    )
    page = Page(tmp_path / "report.html")
    before, after = page.pictures("t.png")
    np.testing.assert_array_equal(before, image)
    assert after[..., 0].tolist() == [[255, 0], [0, 0], [0, 0]]  # Counter-clockwise: top right goes to top left.
    assert len(page.pictures("u.png")) == 1
    assert page.sections == ["Augmentation advice", "Turned", "Upright"]
    assert "Rotation: not safe as augmentation. Few fit once turned." in page.texts
    assert {"Flip: safe as augmentation. Most fit.", "25.0% of the images", "confidence 0.90"} <= set(page.texts)
