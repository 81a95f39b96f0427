"""Operations and their gradients on awkward tensors, against torch's dense ones."""

import pytest
import torch

import spcore as sp
from tests.test_fuzz import SEEDS, check, matrix, partner, pick, rng, stored  # noqa: F401


def disguised(draw, x):
    """The same numbers in a tensor whose memory does not simply list them."""
    how = pick(draw, "plain", "plain", "transposed", "spaced", "inside", "conj", "neg", "unaligned")
    if how == "transposed" and x.ndim > 1:
        return x.mT.contiguous().mT
    if how == "spaced":
        return x.repeat_interleave(2, -1)[..., 1::2]
    if how == "inside":
        return torch.stack([x + 1, x])[1]
    if how == "conj":
        return x.conj_physical().conj()
    if how == "neg":
        return torch._neg_view(-x)
    if how == "unaligned" and x.numel() and not (x.is_complex() or x.requires_grad):
        memory = bytearray(b"0" + x.numpy().tobytes())
        return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)
    return x


def tensor(draw, shape, dtype):
    """A leaf with small whole numbers, and an operand of ``shape`` that is made from it."""
    is_expanded = draw.random() < 0.2
    sizes = [pick(draw, 1, size) if is_expanded else size for size in shape]
    real, imaginary = torch.from_numpy(draw.integers(-2, 3, (2, *sizes)))
    leaf = (real + 1j * imaginary if dtype.is_complex else real).to(dtype)
    leaf.requires_grad_(dtype is not torch.int64 and draw.random() < 0.7)
    return leaf, disguised(draw, leaf).expand(shape)


def dense_form(A, values):
    """Made of torch's own operations, so that its gradient owes nothing to ours."""
    (rows, cols), (height, width) = A.shape, A.blocksize
    places = torch.from_numpy(A.row.astype(int) * (cols // width) + A.col)
    blocks = values.new_zeros((rows // height * (cols // width), height, width))
    blocks = blocks.index_add(0, places, values.reshape(-1, height, width))
    return blocks.view(rows // height, cols // width, height, width).swapaxes(1, 2).reshape(A.shape)


def plain(x):
    x = x.to_dense() if isinstance(x, sp.SparseArray) else x
    return x.detach().clone().resolve_conj().resolve_neg().numpy()


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_operations_and_gradients(rng):  # noqa: F811
    rows, cols, width = rng.integers(1, pick(rng, 5, 40, 200), 3).tolist()
    dtype = pick(rng, torch.float32, torch.float64, torch.complex64, torch.complex128, torch.int64)
    first, _ = matrix(rng, (rows, cols), "f8")
    second, _ = partner(rng, first, (rows, cols), "f8")
    mask = torch.from_numpy(stored(first))
    shapes = [first.values.shape, second.values.shape, (cols, width), (rows, width), (rows, cols)]
    key = torch.from_numpy(rng.integers(-rows, rows, 5))
    formulas = [
        lambda A, B, x, y, z: A @ x,
        lambda A, B, x, y, z: A @ x[:, 0],
        lambda A, B, x, y, z: y.mT @ A,
        lambda A, B, x, y, z: A.conj().mT @ torch.stack([y, -y]),
        lambda A, B, x, y, z: A @ B.mT,
        lambda A, B, x, y, z: A * B + B,
        lambda A, B, x, y, z: A * z * y[:, :1],
        lambda A, B, x, y, z: A.sum(0),
        lambda A, B, x, y, z: A[key],
    ]
    pairs = [(f, f) for f in formulas] + [
        (lambda A, B, x, y, z: sp.addmm(y, A, x, beta=3), lambda A, B, x, y, z: 3 * y + A @ x),
        (lambda A, B, x, y, z: sp.sparse_mask(z, A), lambda A, B, x, y, z: z * mask),
        (lambda A, B, x, y, z: sp.concat([A, B]), lambda A, B, x, y, z: torch.cat([A, B])),
        (
            lambda A, B, x, y, z: sp.sampled_addmm(A, y, x.mT),
            lambda A, B, x, y, z: A + mask * (y @ x.mT),
        ),
    ]
    for ours, theirs in [pick(rng, *pairs), pick(rng, *pairs)] * 2:
        leaves, (a, b, *dense) = zip(*(tensor(rng, shape, dtype) for shape in shapes), strict=True)
        result = ours(first.with_values(a), second.with_values(b), *dense)
        result = result.to_dense() if isinstance(result, sp.SparseArray) else result
        expected = theirs(dense_form(first, a), dense_form(second, b), *dense)
        check(plain(result), plain(expected))
        if expected.requires_grad:
            upstream = tensor(rng, expected.shape, dtype)[1].detach()
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            options = {"retain_graph": True, "materialize_grads": True}
            found = [
                torch.autograd.grad(y, wanted, upstream, **options) for y in (result, expected)
            ]
            for gradient, reference in zip(*found, strict=True):
                check(plain(gradient), plain(reference))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_out_and_zero_tensors(rng):  # noqa: F811
    size, width = rng.integers(pick(rng, 4, 60), size=2).tolist()
    dtype = pick(rng, torch.float32, torch.float64, torch.complex64, torch.int64)
    A, _ = matrix(rng, (size, size), "f8")
    shapes = [A.values.shape, (size, width), (size, width)]
    operands = [tensor(rng, shape, dtype)[1].detach() for shape in shapes]
    which = rng.integers(5)
    if which < 3:  # zeros that have no memory, as forward mode makes them
        operands[which] = torch._efficientzerotensor(shapes[which], dtype=dtype)
    values, x, addend = operands
    expected = plain(addend) + A.with_values(plain(values)).to_dense() @ plain(x)
    fresh = disguised(rng, torch.zeros(size, width, dtype=dtype))
    out = pick(rng, fresh, *(y for y in (x, addend) if not y._is_zerotensor()))
    if out.numel() and any(
        n > 1 and not step for n, step in zip(out.shape, out.stride(), strict=True)
    ):
        with pytest.raises(ValueError, match="out"):
            sp.addmm(addend, A.with_values(values), x, out=out)
    else:
        assert sp.addmm(addend, A.with_values(values), x, out=out) is out
        check(plain(out), expected)
