"""The manual's examples run, its links lead somewhere, and its generated pages are current.

``tests/mpi`` and ``tests/cuda`` run the examples that need them.
"""

import re

import numpy as np
import pytest
import torch

from tests import manual, reference
from tests.manual import PAGES, ROOT
from tests.table import support

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")


@pytest.mark.parametrize("page", manual.programs())
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.compiler.set_stance(force_backend="aot_eager"):  # far quicker than Inductor
        manual.run(page)


def test_the_guide_has_equal_things_side_by_side():
    def evaluate(cell):
        x = eval(cell, variables)
        made_dense = getattr(x, "toarray", None) or getattr(x, "to_dense", None)
        return np.asarray(made_dense() if made_dense else x)

    variables = manual.run("docs/guide.md")
    text = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    table = re.search(r"\| SciPy \| torch.sparse \| spcore \|\n.*\n((?:\|.*\n)+)", text)[1]
    for row in table.splitlines():
        *theirs, ours = map(evaluate, re.findall("`(.*?)`", row))
        assert theirs
        for x in theirs:
            assert x.shape == ours.shape, row
            np.testing.assert_allclose(ours, x, err_msg=row)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_hides_under_another_language(page):
    assert {language for language, *_ in manual.blocks(page)} <= {"python", "sh", "text"}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    path = ROOT / page
    targets = re.findall(r"\]\(([\w./-]+)[#)]", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES if f"({page})" not in readme] == ["README.md"]


@pytest.mark.parametrize("module", reference.MODULES, ids=lambda module: module.__name__)
def test_everything_public_has_a_docstring(module):
    named = reference.public(module)
    for owner, x in list(named.items()):
        named |= {f"{owner}.{name}": member for name, member in reference.members(x).items()}
    assert [name for name, x in named.items() if not x.__doc__] == []


@pytest.mark.parametrize(("name", "maker"), [("reference", reference), ("support", support)])
def test_a_generated_page_is_current(name, maker):
    command = f"python -m {maker.__name__} > docs/{name}.md"
    assert (ROOT / f"docs/{name}.md").read_text(encoding="utf-8") == maker.page(), f"run {command}"
