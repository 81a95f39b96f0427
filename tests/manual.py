"""The pages of the manual, and their examples as programs."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for where in ("*.md", "*/README.md", "docs/**/*.md")
    for path in ROOT.glob(where)
    if not path.parent.name.startswith(".")
)
BLOCK = re.compile(r"^ *[`~]{3,}(.*)\n((?:.*\n)*?) *[`~]{3,}$", re.MULTILINE)
# An example needs the first of these that it names. With none, it runs in test_docs.
NEEDS = ("torch.cuda", "cupy", "mpi4py")


def blocks(page):
    """The language, first line and text of each block of code."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return [(b[1], text.count("\n", 0, b.start(2)), b[2]) for b in BLOCK.finditer(text)]


def need_of(code):
    without_comments = re.sub("#.*", "", code)
    return next((need for need in NEEDS if need in without_comments), None)


def programs(need=None):
    """For each page, its examples with that need as one program, on the page's line numbers."""
    assert need in (None, *NEEDS)
    found = {}
    for page in PAGES:
        for language, line, code in blocks(page):
            if language == "python" and need == need_of(code):
                before = found.get(page, "")
                found[page] = before + "\n" * (line - before.count("\n")) + code
    return found


def run(page, need=None):
    """Run the examples, and return their variables."""
    variables = {"__name__": "example"}
    exec(compile(programs(need)[page], ROOT / page, "exec"), variables)
    return variables
