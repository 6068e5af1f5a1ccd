import pkgutil
import re
import subprocess
import sys

import pytest

import rotax
from tests.manual import ROOT, examples

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{target}#{anchor}"


def test_every_function_that_an_equation_is_mapped_to_exists():
    tables, _ = (ROOT / "docs" / "equations.md").read_text().split("## Glossary")
    names = re.findall(r"`(\w+(?:\.\w+){2,})`", tables)
    assert len(names) > 30 and all(pkgutil.resolve_name(f"rotax.{name}") for name in names)


def test_every_public_name_is_in_the_manual():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("python.md", "adding-a-method.md"))
    names = [*rotax.__all__, *rotax.two_sides.__all__, *rotax.plugin.__all__]
    assert [name for name in names if not re.search(rf"[`.=]{name}\b", manual)] == []


def test_a_checkpoint_reads_with_plain_orbax(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "digits_rai-cpu").symlink_to(ROOT / "tests" / "frozen" / "format1" / "workdir")
    program = examples("python.md")[-1] + "import sys\nprint(kernel.shape, 'rotax' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "(4, 4, 3, 8) False\n", result.stderr
