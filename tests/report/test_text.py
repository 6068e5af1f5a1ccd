import csv
import io

from rotax.report.blocks import Number, Row, Table
from rotax.report.text import as_csv, as_latex, as_markdown

TABLE = Table("50% of a_b", ["Method", "x|y"], [Row(["[a]_\n<b> groc_ip", Number(-1.234, 0.5, mark="†")])], ["$5 & up"])


def test_markdown():
    assert as_markdown([TABLE]).splitlines() == [
        "### 50% of a_b",
        "",
        r"| Method                |       x\|y |",
        r"| --------------------- | ---------: |",
        r"| \[a\]\_ \<b\> groc_ip | -1.2† ±0.5 |",
        "",
        r"- \$5 \& up",
    ]


def test_latex():
    lines = as_latex([TABLE]).splitlines()
    assert r"\caption{50\% of a\_b. \$5 \& up}" in lines
    assert r"\begin{tabular}{lr}" in lines
    assert r"{[}a{]}\_ \textless{}b\textgreater{} groc\_ip & $-$1.2$^\dagger$ $\pm$0.5 \\" in lines


def test_csv_is_one_table_of_plain_numbers_and_no_formulas():
    other = Table("Other", ["Method", "Mean", "Mean"], [Row(['=1,"2"', Number(3), Number(4)])])
    first, second = csv.DictReader(io.StringIO(as_csv([TABLE, other])))
    assert (first["Table"], first["x|y"], first["x|y sd"], first["Mean"]) == ("50% of a_b", "-1.234", "0.5", "")
    assert (second["Method"], second["Mean"], second["Mean (2)"]) == ('\'=1,"2"', "3", "4")
