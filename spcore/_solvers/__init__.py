"""The solvers that are written once for every backend, and offered by each as a kernel.

The backends import this package, so it imports the rest of spcore only when it runs.
"""

from numpy.linalg import LinAlgError


def zero_pivot(row: int) -> LinAlgError:
    """The error for a triangular matrix whose diagonal is zero or absent in ``row``."""
    return LinAlgError(f"A is singular: its diagonal is zero in row {row}")
