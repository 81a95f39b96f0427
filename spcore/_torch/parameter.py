"""A sparse array as a module: its values are a parameter, and its indices are buffers."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from spcore._array import SparseArray
from spcore._dense import Array, kind_of, to_device
from spcore._meta import MetaArray
from spcore._ops.exchange import asarray
from spcore._pattern import Pattern, build_pattern
from spcore._torch.tensors import as_tensor

# Checkpoints hold these names. They are torch's, and so tell rows from columns.
_BY_ROWS = {"indptr": "crow_indices", "indices": "col_indices"}
_BY_COLUMNS = {"indptr": "ccol_indices", "indices": "row_indices"}
_LISTED = {"row": "row_indices", "col": "col_indices", "offsets": "offsets"}
_INDEX_NAMES = {*_BY_ROWS.values(), *_BY_COLUMNS.values(), *_LISTED.values()}


class SparseParameter(torch.nn.Module):
    """A sparse array whose values are trained. Calling the module returns the array.

    Parameters
    ----------
    A : SparseArray, or anything that ``asarray`` takes
        Its values are copied, and keep their order.
    requires_grad : bool
    device, dtype : optional
        By default those of ``A``. NumPy values go to torch's default device.

    Attributes
    ----------
    values : torch.nn.Parameter
    pattern : Pattern
    """

    # The buffers are the record that torch saves and broadcasts. Kernels use the checked pattern.
    _pattern: Pattern
    _digest: Tensor
    _seen: list[tuple[Tensor, int]]  # the index buffers and their versions, when last read
    size: Tensor

    def __init__(
        self, A: Any, requires_grad: bool = True, *, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        A = asarray(A)
        if device is None and isinstance(A.values, np.ndarray):
            device = torch.get_default_device()
        values = as_tensor(A.values).detach()
        values = values.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
        if requires_grad and kind_of(values) not in "fc":
            raise TypeError(
                f"the values have dtype {values.dtype}, which cannot be trained; "
                "pass a floating dtype, or requires_grad=False"
            )
        self.values = torch.nn.Parameter(values, requires_grad)
        form = A.pattern.form
        self._names = _BY_COLUMNS if form.by_columns else _BY_ROWS if form.compressed else _LISTED
        self._shape = A.shape
        self._set_pattern(A.pattern)

    @property
    def pattern(self) -> Pattern:
        """Where the entries stand."""
        if not torch.compiler.is_compiling():
            self._follow_buffers()
        elif not self.values.is_meta:
            torch._assert_async(
                self._digest == self._digest_of_pattern,
                "the indices of a SparseParameter were overwritten, as DistributedDataParallel "
                "does if ranks differ; call the model once outside compiled code",
            )
        return self._pattern

    def forward(self) -> SparseArray:
        """The array, on the present values."""
        pattern = self.pattern
        if pattern.device == "meta" and not self.values.is_meta:
            raise ValueError(
                "this SparseParameter was built on the meta device and has no indices yet; "
                "use load_state_dict, or reset_parameters of its layer"
            )
        return SparseArray(pattern, self.values)

    def extra_repr(self) -> str:
        P = self._pattern
        blocks = f", blocksize={P.blocksize}" if P.form.block else ""
        return f"{P.layout}, shape={self._shape}{blocks}, nnz={P.nnz}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_seen": []}  # a copy counts its versions anew

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # The buffers are written afresh, since fn may be to_empty's.
        pattern = self.pattern
        super()._apply(fn, recurse)
        self._set_pattern(pattern)
        return self

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any
    ) -> None:
        errors = rest[-1]
        found = {
            name: state[prefix + name]
            for name in (*_INDEX_NAMES, "size", "values")
            if prefix + name in state
        }
        if found.keys() <= {"values"}:
            return super()._load_from_state_dict(state, prefix, metadata, *rest)
        try:
            pattern = self._checked(found)
        except (TypeError, ValueError) as error:
            return errors.append(f"cannot load the sparse array {prefix[:-1]!r}: {error}")
        if found["values"].shape != self.values.shape:
            _resize(self.values, found["values"].shape)
        for name in self._names.values():
            self._buffers[name] = torch.empty_like(found[name], device=self.values.device)
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        self._set_pattern(pattern)

    def _checked(self, found: Mapping[str, Tensor]) -> Pattern:
        """The pattern of a checkpoint, which may differ from ours in its entries alone."""
        expected = {*self._names.values(), "size", "values"}
        if found.keys() != expected:
            raise ValueError(f"it has {sorted(found)}, but the module needs {sorted(expected)}")
        if not all(isinstance(x, Tensor) for x in found.values()):
            raise TypeError("it holds something other than tensors")
        size, values = found["size"], found["values"]
        if values.is_meta and not self.values.is_meta:
            raise ValueError("it is on the meta device, but the module is not")
        if not size.is_meta and size.tolist() != list(self._shape):
            raise ValueError(f"its size is {size.tolist()}, but the module has {self._shape}")
        pattern = self._pattern_from(found)
        shape = (*self.values.shape[: -len(pattern.entry_shape)], *pattern.entry_shape)
        if values.shape != shape:
            raise ValueError(f"its values have shape {tuple(values.shape)}, but need {shape}")
        return pattern

    def _pattern_from(self, tensors: Mapping[str, Any]) -> Pattern:
        """The pattern of these index tensors: ours, with its analysis, if they are the same."""
        ours, arrays = self._pattern, {key: tensors[name] for key, name in self._names.items()}
        if all(str(x.device) == ours.device != "meta" for x in arrays.values()) and all(
            torch.equal(arrays[key], as_tensor(x)) for key, x in ours._arrays().items()
        ):
            return ours
        return build_pattern(ours.form, **arrays)

    def _set_pattern(self, pattern: Pattern) -> None:
        """Take a pattern that fits the values, and write it to the buffers."""
        device = self.values.device
        with torch.inference_mode(False):
            for key, x in _index_arrays(pattern).items():
                tensor = as_tensor(x)
                # Zeros fail the checks of a pattern, should such a checkpoint be loaded.
                copy = torch.zeros(tensor.shape, dtype=tensor.dtype, device=device)
                self.register_buffer(
                    self._names[key], copy if tensor.is_meta else copy.copy_(tensor)
                )
            self.register_buffer("size", torch.tensor(self._shape, device=device))
        self._accept(pattern)

    def _follow_buffers(self) -> None:
        """Build the pattern anew if a broadcast or ``functional_call`` has changed the buffers."""
        present = self._versions()
        if len(present) == len(self._seen) and all(
            x is seen and version == seen_version
            for (x, version), (seen, seen_version) in zip(present, self._seen, strict=True)
        ):
            return
        first = present[0][0]
        if first.is_meta or is_fake(first):
            return
        if self._pattern.device == "meta" and not any(x.any() for x, _ in present):
            return  # they are as to_empty left them
        pattern = self._pattern_from(self._buffers)
        if pattern is self._pattern:
            self._seen = present
        else:
            self._accept(pattern)

    def _accept(self, pattern: Pattern) -> None:
        """Use the pattern that the buffers hold. Compiled code can only compare digests."""
        device, digest = self.values.device, 0
        if pattern.device != "meta":
            for x in pattern._arrays().values():
                digest = zlib.crc32(to_device(x, "cpu").tobytes(), digest)
        # Real indices outlive a stay on the meta device.
        stays = "meta" in (pattern.device, device.type)
        self._pattern = pattern if stays else pattern.to(str(device))
        with torch.inference_mode(False):
            self._digest_of_pattern = torch.tensor(digest, device=device)
            self.register_buffer("_digest", self._digest_of_pattern.clone(), persistent=False)
        self._seen = self._versions()

    def _versions(self) -> list[tuple[Tensor, int]]:
        buffers: list[Any] = [self._buffers[name] for name in self._names.values()]
        return [(x, 0 if x.is_inference() else x._version) for x in buffers]


def _index_arrays(pattern: Pattern) -> dict[str, Array]:
    """``pattern._arrays()``, also on the meta device."""
    if pattern.device != "meta":
        return pattern._arrays()
    form, entries = pattern.form, MetaArray((pattern.slots,), pattern.storage.dtype)
    if not form.compressed:
        return {"row": entries, "col": entries, "offsets": MetaArray((form.matrices + 1,), "int64")}
    shape = (*form.own, form.major_first(*form.grid)[0] + 1)
    return {"indptr": MetaArray(shape, "int64"), "indices": entries}


def _resize(parameter: torch.nn.Parameter, shape: torch.Size) -> None:
    """Give a parameter another shape in place, so that optimizers still refer to it."""
    data, parameter.grad = parameter.new_empty(shape), None
    # Autograd remembers the old shape while any old graph lives, unless the type changes too.
    parameter.data = data.new_empty(0, dtype=torch.half if data.itemsize > 2 else torch.float)
    parameter.data = data
