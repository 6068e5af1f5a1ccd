"""The one way a page is written: blocks in, a single HTML file that needs no network out."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from rotax.report.blocks import Block, Facts, Row, Table, Tile
from rotax.system.files import write_text

MOST_FILES_LISTED = 200
Sections = dict[str, list[Block]]  # By title.


def write_page(path: Path, title: str, lead: str, opening: Iterable[Block | Tile], sections: Sections) -> None:
    """Writes the page, leaving out every block and section that has nothing to show."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    page = environment.get_template("page.html").render(title=title, lead=lead, opening=[*opening], sections=sections)
    write_text(path, page)


def closing_sections(statuses: Mapping[str, str], facts: Mapping[str, str]) -> Sections:
    """How a page about a user's files ends: those that were not read well, and what the page was made with."""
    rows = [Row([name, status]) for name, status in statuses.items() if status != "ok"]
    notes = [f"The first {MOST_FILES_LISTED} of {len(rows):,} are listed."] if rows[MOST_FILES_LISTED:] else []
    table = Table("", ["File", "Status"], rows[:MOST_FILES_LISTED], notes)
    return {"Files to check": [table], "Details": [Facts(facts)]}
