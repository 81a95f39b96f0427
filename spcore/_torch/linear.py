"""The linear layer with a sparse weight."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from spcore._array import SparseArray
from spcore._backends import backend_for
from spcore._dense import Array, device_of, summable, untracked
from spcore._ops.products import addmm, matmul
from spcore._pattern import Form, Pattern
from spcore._pattern.form import as_sizes
from spcore._pattern.structure import from_sorted
from spcore._primitives.moves import gather
from spcore._torch.parameter import SparseParameter


class SparseLinear(torch.nn.Module):
    """``x @ W.T + bias``, as ``torch.nn.Linear``, where ``W`` is sparse.

    The pattern is drawn from torch's random state. ``from_dense`` and ``from_sparse`` take it from
    an existing weight.

    Parameters
    ----------
    in_features, out_features : int
    bias : bool
    sparsity : float
        The share of the weights, or of the blocks, that is not stored.
    blocksize : int or (int, int), optional
        Outputs by inputs. With it the weight is BSR, and else CSR.
    device, dtype : optional

    Attributes
    ----------
    weight : SparseParameter
        ``layer.weight()`` is ``W``, of shape ``(out_features, in_features)``.
    bias : torch.nn.Parameter or None
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        sparsity: float = 0.9,
        blocksize: Any = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        shape = as_sizes((out_features, in_features), "(out_features, in_features)")
        self.out_features, self.in_features = shape
        if not 0 <= sparsity <= 1:
            raise ValueError(f"sparsity is {sparsity}, but must lie between 0 and 1")
        form = Form("csr", shape).converted(None, blocksize)
        pattern = Pattern.meta(form, round((1 - sparsity) * math.prod(form.grid)), exact=True)
        shape_only = torch.empty(pattern.entry_shape, dtype=dtype, device="meta")
        self.weight = SparseParameter(SparseArray(pattern, shape_only))
        offsets = shape_only.new_empty(out_features)
        self.bias = torch.nn.Parameter(offsets) if bias else None
        self.to_empty(device=torch.get_default_device() if device is None else device)
        self.reset_parameters()

    @classmethod
    def from_dense(
        cls, linear: torch.nn.Linear, sparsity: float = 0.9, blocksize: Any = None
    ) -> Self:
        """A copy of a dense layer, pruned by magnitude.

        Parameters
        ----------
        linear : torch.nn.Linear
            Its device, dtype, mode and frozen parameters carry over.
        sparsity : float
            The share of the weights, or of the blocks, to drop. Of equal ones, the first stay.
        blocksize : int or (int, int), optional
            Whole blocks are kept or dropped, by their Euclidean norm.
        """
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(f"linear must be a torch.nn.Linear, not {type(linear).__name__}")
        dense = linear.weight.detach()
        plan = cls(*dense.shape[::-1], sparsity=sparsity, blocksize=blocksize, device="meta")
        pattern = plan.weight.pattern
        if not dense.is_meta:
            pattern = _at(pattern.form, _largest(dense, pattern))
        layer = cls.from_sparse(SparseArray(pattern, gather(pattern, dense)), linear.bias)
        layer.weight.requires_grad_(linear.weight.requires_grad)
        if layer.bias is not None:
            layer.bias.requires_grad_(linear.bias.requires_grad)
        return layer.train(linear.training)

    @classmethod
    def from_sparse(cls, weight: Any, bias: Any = None) -> Self:
        """A layer with copies of a given weight and bias.

        Parameters
        ----------
        weight : SparseArray, or anything that ``asarray`` takes
            ``(out_features, in_features)``, in any layout.
        bias : array-like, optional
            ``(out_features,)``. It takes the weight's dtype and device.
        """
        parameter = SparseParameter(weight)
        shape, values = parameter().shape, parameter.values
        if len(shape) != 2:
            raise ValueError(f"weight has shape {shape}, but must be a single matrix")
        layer = cls(shape[1], shape[0], bias=False, device="meta")
        layer.weight = parameter
        if bias is not None:
            bias = torch.as_tensor(bias, dtype=values.dtype, device=values.device)
            if bias.shape != shape[:1]:
                raise ValueError(f"bias has shape {tuple(bias.shape)}, but must have {shape[:1]}")
            layer.bias = torch.nn.Parameter(bias.detach().clone())
        return layer

    def reset_parameters(self) -> None:
        """Draw values as ``torch.nn.Linear`` does, for the mean number of weights in a row.

        The pattern stays. A layer that was built on the meta device draws one too.
        """
        values, pattern = self.weight.values, self.weight.pattern
        if values.is_meta:
            return
        if pattern.device == "meta":
            rng = np.random.default_rng(int(torch.randint(1 << 62, (), device="cpu")))
            places = rng.choice(math.prod(pattern.form.grid), pattern.slots, replace=False)
            self.weight._set_pattern(_at(pattern.form, np.sort(places)))
        bound = max(values.numel() / max(self.out_features, 1), 1) ** -0.5
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        """``(..., in_features)`` to ``(..., out_features)``."""
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise ValueError(
                f"input has shape {tuple(input.shape)}, but must end in {self.in_features}"
            )
        # One tall product reads the weight once, where a batch would read it for each matrix.
        x = input if input.ndim <= 2 else input.flatten(0, -2)
        W = self.weight().mT
        y = matmul(x, W) if self.bias is None else addmm(self.bias, x, W)
        return y if input.ndim <= 2 else y.unflatten(0, input.shape[:-1])

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


def _largest(dense: Tensor, like: Pattern) -> Array:
    """The flat places, in order, of as many of the largest blocks as ``like`` has."""
    (rows, cols), (height, width) = like.form.grid, like.blocksize
    blocks = dense.reshape(rows, height, cols, width).abs()
    # Squares of narrower types would overflow or vanish.
    norms = blocks if height * width == 1 else blocks.double().square().sum((1, 3))
    sizes = untracked(summable(norms).flatten())
    backend = backend_for(device_of(sizes))
    with backend.current():
        ptr = backend.xp.asarray([0, len(sizes)], "int64")
        if not like.slots:
            return ptr[:0]
        # The bits of floats that are not negative have the order of the floats.
        flags = backend.flag_largest(ptr, sizes.view(f"u{sizes.itemsize}"), like.slots)
        return backend.xp.flatnonzero(flags)


def _at(form: Form, places: Array) -> Pattern:
    """The pattern with blocks at these sorted places of the grid, counted by rows."""
    return from_sorted(form, *divmod(places, max(form.grid[1], 1)))
