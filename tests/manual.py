"""The manual's examples, so that tests run them as they are printed."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
