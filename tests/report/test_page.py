import numpy as np
import pytest

from rotax.report import charts
from rotax.report.blocks import Card, Facts, Figure, Folded, Gallery, Note, Row, Table
from rotax.report.page import closing_sections, write_page
from rotax.report.pictures import HeatScale, picture
from tests.report.pages import Page


def page_of(tmp_path, *blocks):
    write_page(tmp_path / "page.html", "Title", "Lead", [], {"Section": blocks})
    return Page(tmp_path / "page.html")


def test_a_users_text_stays_text_in_every_block(tmp_path):
    name = '"><script>{{ 1 }}&amp;</script>'
    chart = charts.bars(charts.Frame(name, name), ["a"], {name: [1]})
    card = Card(name, [picture(np.zeros((4, 4, 1), np.uint8), name)], name)
    blocks = [Note(name), Facts({name: name}), Table(name, [name], [Row([name])], [name]), Figure(name, name, [chart])]
    page = page_of(tmp_path, Folded(name, blocks), Gallery(name, name, [card]))
    assert "script" not in page.tags
    assert page.texts.count(name) == 18
    assert all(address.startswith(("data:", "#")) for address in page.addresses)


@pytest.mark.filterwarnings("error")
def test_chart_labels_are_not_mathematics_and_may_be_in_any_script(tmp_path):
    chart = charts.bars(charts.Frame(""), [r"$\x$ <b>", "猫", "a\x01\udcffb"], {"bar": [1, 2, np.nan]})
    (texts,) = page_of(tmp_path, Figure("", "", [chart])).charts()
    assert texts[:3] == [r"$\x$ <b>", "猫", "a  b"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scores", [[3.0, 3.0], [1.0, np.nextafter(1.0, 2)], [1.0, np.nan, -np.inf], [1e20, 1e20]])
def test_histograms_take_collapsed_scores(scores):
    chart = charts.histograms(charts.Frame(""), {"none": np.empty(0), "some": np.array(scores)}, threshold=-np.inf)
    assert chart.legend == {"some": charts.PALETTE[1]}


def test_a_section_with_nothing_to_show_is_left_out(tmp_path):
    empty = [Figure("Figure", "", []), Folded("Folded", [Table("Table", ["a"], []), Gallery("Gallery", "", [])])]
    assert page_of(tmp_path, *empty).sections == []
    page = page_of(tmp_path, *empty, Note("Something"))
    assert page.texts[-2:] == ["Section", "Something"]


def test_a_long_list_of_unreadable_files_is_cut_short(tmp_path):
    statuses = {"a.png": "ok", "b\udcff.png": "read, but it is grey"} | dict.fromkeys(map(str, range(300)), "empty")
    write_page(tmp_path / "page.html", "Title", "Lead", [], closing_sections(statuses, {}))
    texts = Page(tmp_path / "page.html").texts
    assert texts.count("empty") == 199 and "b\\udcff.png" in texts and "a.png" not in texts


def test_a_map_colours_only_where_it_passes_the_scale_s_low_end():
    tinted = HeatScale(0.2, 1).tinted(np.zeros((8, 8, 3), np.uint8), np.array([[0.1, 1.0], [0.2, 0.0]]))
    assert tinted[0, -1, 0] > 100 and not tinted[0, -1, 1:].any() and not tinted[-1].any() and not tinted[:, 0].any()
