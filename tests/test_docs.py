"""The manual's self-contained examples run, and its support table is that of the tests."""

import re
from pathlib import Path

import pytest

from tests.table.support import page

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("guide", "gradients", "masked-gradients", "layers")),
]


@pytest.mark.parametrize("name", PAGES)
def test_examples(name):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), name, "exec"), {"__name__": "example"})


def test_the_support_table_is_up_to_date():
    assert (ROOT / "docs/support.md").read_text() == page()
