"""Extraction of the code examples in docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
