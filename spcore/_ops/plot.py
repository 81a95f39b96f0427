"""A picture of where entries stand."""

from __future__ import annotations

from typing import Any

import numpy as np

from spcore._array import SparseArray
from spcore._operation import untraced
from spcore._ops.arguments import require_sparse
from spcore._ops.layouts import merged
from spcore._pattern.structure import element_coordinates

_CELLS = 512  # along the longer side, at most


@untraced
def spy(A: SparseArray, ax: Any = None, **options: Any) -> Any:
    """Draw the stored entries of a matrix with matplotlib, stored zeros included.

    A large matrix is drawn in cells of several rows and columns, each the darker the more entries
    it holds. No entry is too lonely to show.

    Parameters
    ----------
    A : SparseArray
        A single matrix, on any device but meta.
    ax : matplotlib.axes.Axes, optional
        By default the current axes.
    **options
        Passed to ``imshow``.

    Returns
    -------
    matplotlib.image.AxesImage
    """
    from matplotlib import colors, pyplot, ticker

    require_sparse(A, "A")
    if A.ndim != 2:
        raise ValueError(f"spy draws a single matrix, but the shape is {A.shape}; index it first")
    ax = pyplot.gca() if ax is None else ax
    box = ax.get_window_extent()
    # A cell that is smaller than a pixel could be left out of the picture.
    most = max(1, min(_CELLS, int(min(box.width, box.height) / 2)))
    rows, cols = (max(size, 1) for size in A.shape)
    height, width = -(-rows // most), -(-cols // most)
    shape = -(-rows // height), -(-cols // width)

    row, col = element_coordinates(merged(A.pattern.to("cpu")))
    cells = row.astype(np.int64) // height * shape[1] + col.astype(np.int64) // width
    counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    fullest = counts.max()
    shades = 0.45 + 0.55 * np.log1p(counts) / np.log1p(max(fullest, 1))
    defaults = {
        "cmap": "Blues",
        "norm": colors.Normalize(0, 1),
        "interpolation": "nearest",
        "aspect": "equal" if max(rows, cols) <= 8 * min(rows, cols) else "auto",
        "extent": (-0.5, shape[1] * width - 0.5, shape[0] * height - 0.5, -0.5),
        "origin": "upper",
    }
    image = ax.imshow(np.ma.masked_where(counts == 0, shades), **defaults | options)
    ax.set(xlim=(-0.5, cols - 0.5), ylim=(rows - 0.5, -0.5))
    ax.set_xlabel(f"{A.shape[0]:,} x {A.shape[1]:,}, {len(row):,} stored")
    ax.xaxis.tick_top()
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(
            ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
    return image
