"""Trainable sparse matrices and layers for torch."""

from spcore._torch.linear import SparseLinear
from spcore._torch.parameter import SparseParameter

__all__ = ["SparseLinear", "SparseParameter"]
