"""Where entries stand. This package is the only code that tells the layouts apart."""

from spcore._pattern.batches import broadcast, unshare
from spcore._pattern.checks import build_pattern, nonzero_pattern
from spcore._pattern.form import Form, Kinds
from spcore._pattern.index_map import IndexMap
from spcore._pattern.pattern import Pattern, derived
from spcore._pattern.storage import View
from spcore._pattern.structure import Step, assemble, convert, locate

__all__ = [
    "Form",
    "IndexMap",
    "Kinds",
    "Pattern",
    "Step",
    "View",
    "assemble",
    "broadcast",
    "build_pattern",
    "convert",
    "derived",
    "locate",
    "nonzero_pattern",
    "unshare",
]
