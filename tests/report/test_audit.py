import numpy as np

from rotax.auditing.audit import Advice, Audit
from rotax.images.sources import ImageSource
from rotax.report.audit_page import write_page
from tests.report.pages import Page


def test_contact_sheet_shows_turned_images_before_and_after(tmp_path, save):
    image = np.zeros((2, 3, 3), np.uint8)
    image[0, -1] = 255
    source = ImageSource.of([save("t.png", image), save("u.png", image), save("e.png", b"")])
    found = Audit(
        paths=source.names,
        status=["ok", "ok", "empty file"],
        verdicts=np.array(["turned", "upright", ""]),
        fix_degrees=np.array([90, 0, 0]),
        likeliest_degrees=np.array([90, 0, 0]),
        probabilities=np.array([[0.1, 0.9, 0, 0], [0.8, 0.2, 0, 0], [np.nan] * 4]),
        advice=[Advice("Rotation", False, "Few fit once turned."), Advice("Flip", True, "Most fit.")],
    )
    write_page(tmp_path / "report.html", source, found, {})
    page = Page(tmp_path / "report.html")
    before, after = page.pictures("t.png")
    np.testing.assert_array_equal(before, image)
    assert after[..., 0].tolist() == [[255, 0], [0, 0], [0, 0]]  # Counter-clockwise: top right goes to top left.
    assert len(page.pictures("u.png")) == 1
    assert page.sections == ["Augmentation advice", "Turned", "Upright", "Files to check"]
    assert {str(advice) for advice in found.advice} <= set(page.texts)
