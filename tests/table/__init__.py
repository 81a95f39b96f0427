"""One table of operations, each beside its dense formula. A new operation is a new row.

The modules of ``rows`` fill it, and each test that crosses it with ``cases`` is a column.
"""

import pkgutil
from importlib import import_module

from tests.table import rows
from tests.table.cases import LAYOUTS, Case, Maker, cases
from tests.table.checks import ROWS, Check, Row, assert_matches, check, dense, positions, stored

for module in pkgutil.iter_modules(rows.__path__):
    import_module(f"{rows.__name__}.{module.name}")

__all__ = [
    "LAYOUTS",
    "ROWS",
    "Case",
    "Check",
    "Maker",
    "Row",
    "assert_matches",
    "cases",
    "check",
    "dense",
    "positions",
    "stored",
]
