import pytest

from rotax.system.files import replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    write_text(path := tmp_path / "kept", "old")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("The disk is full.")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_link_is_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    write_text(link, "new")
    assert link.is_symlink() and (tmp_path / "target").read_text() == "new"
