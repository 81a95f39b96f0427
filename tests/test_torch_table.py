"""The table's columns for torch. Each compares a row's call with its formula in dense torch."""

import contextlib

import array_api_compat.torch
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacrev, jvp, vmap
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import spcore as sp
from spcore._torch.tensors import as_tensor, untracked
from tests.table import LAYOUTS, ROWS, Case, Maker, check, positions
from tests.table.cases import BATCHES, HALVES, INEXACT, ORDERS

DIFFERENTIABLE = [row for row in ROWS if row.differentiable]
DOUBLES = (np.dtype("float64"), np.dtype("complex128"))
every_layout = pytest.mark.parametrize("layout", LAYOUTS)
every_row = pytest.mark.parametrize("row", ROWS, ids=str)
differentiable_rows = pytest.mark.parametrize("row", DIFFERENTIABLE, ids=str)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The operands are tiny, and idle threads would spin on the cores of other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def values_of(x):
    return x.values if isinstance(x, sp.SparseArray) else x


def with_values(x, values):
    return x.with_values(values) if isinstance(x, sp.SparseArray) else values


def as_torch(x):
    return with_values(x, as_tensor(values_of(x)))


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float64))


def densified(like, values):
    """``values`` in the places that the host array ``like`` has, by torch's own operations."""
    if not isinstance(like, sp.SparseArray):
        return values
    places = torch.from_numpy(positions(like)).flatten()
    flat = values.new_zeros(int(np.prod(like.shape))).index_add(0, places, values.flatten())
    return flat.reshape(like.shape)


def gradients(loss, inputs, **options):
    if not loss.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(loss, inputs, materialize_grads=True, **options)


class Cell:
    """A row on one case, as two functions from its inexact operands' values to a dense result."""

    def __init__(self, row, case):
        self.label = f"{row} on {case}"
        self.check = row.build(Maker(case))
        self.operands = list(map(as_torch, self.check.operands))
        self.all_values = list(map(values_of, self.operands))
        self.free = [i for i, x in enumerate(self.check.operands) if x.dtype in INEXACT]
        self.inputs = tuple(self.all_values[i].clone().requires_grad_() for i in self.free)
        self.roundings = 8 if case.dtype in HALVES else 256
        self.eps = torch.finfo(self.inputs[0].dtype).eps
        self.rewind()

    def call(self, *inputs):
        pairs = zip(self.operands, self._filled(inputs), strict=True)
        return self.check.call(*[with_values(x, values) for x, values in pairs])

    def ours(self, *inputs):
        result = self.call(*inputs)
        return result.to_dense() if isinstance(result, sp.SparseArray) else result

    def theirs(self, *inputs):
        operands = map(densified, self.check.operands, self._filled([wide(x) for x in inputs]))
        return self.check.formula(array_api_compat.torch, *operands)

    def rewind(self):
        self.rng = np.random.default_rng(0)

    def random(self, like, *leading):
        """Numbers that every type holds exactly."""
        shape = (*leading, *like.shape)
        real, imaginary = torch.from_numpy(self.rng.integers(-32, 33, (2, *shape)) / 32)
        return (real + 1j * imaginary if like.is_complex() else real).to(like.dtype)

    def agree(self, measure, ours=None):
        """``measure(function)`` gives the same tensors for both functions."""
        results = []
        with self.noted():
            for function in (ours or self.ours, self.theirs):
                self.rewind()
                results.append(measure(function))
        self.compare(*results)

    def compare(self, *trees):
        for pair in zip(*map(tree_leaves, trees), strict=True):
            found, expected = (wide(x.detach()) for x in pair)
            sizes = expected[expected.isfinite()].abs().numpy()
            tolerance = self.roundings * self.eps * sizes.max(initial=1)
            with self.noted():
                assert_close(found, expected, rtol=0, atol=tolerance, equal_nan=True)

    def loss(self, *outputs):
        """A random combination of the elements of ``outputs``."""
        return sum((y * self.random(y)).real.sum() for y in map(wide, outputs))

    def gradients(self, *outputs, **options):
        return gradients(self.loss(*outputs), self.inputs, **options)

    def step(self, function):
        result = function(*self.inputs)
        return result, self.gradients(result)

    @contextlib.contextmanager
    def noted(self):
        try:
            yield
        except Exception as error:
            error.add_note(f"in {self.label}")
            raise

    def _filled(self, inputs):
        values = list(self.all_values)
        for place, x in zip(self.free, inputs, strict=True):
            values[place] = x
        return values


def some_cases(row, layout, count, dtypes=INEXACT):
    """A few cases that between them, over the layouts, have every batch kind, order and type."""
    dtypes = [dtype for dtype in dtypes if dtype in row.dtypes]
    first = sum(row.name.encode()) + LAYOUTS.index(layout) * count
    for n in range(first, first + count) if dtypes else ():
        batch = list(BATCHES)[(n + n // len(BATCHES)) % len(BATCHES)]
        dtype = dtypes[n % len(dtypes)]
        # Adding duplicates in half precision rounds enough to change which entry is the largest.
        orders = ORDERS[:2] if dtype in HALVES else ORDERS
        yield Case(layout, dtype, batch, orders[(n + n // len(dtypes)) % len(orders)])


def some_cells(row, *choice):
    return [Cell(row, case) for case in some_cases(row, *choice)]


@every_layout
@every_row
def test_inference_mode(row, layout):
    def back(x):
        return with_values(x, untracked(values_of(x)))

    for case in some_cases(row, layout, 2):
        with torch.inference_mode():
            check(row, case, as_torch, back)


@every_layout
@differentiable_rows
def test_backward(row, layout):
    empty = [case for case in row.cases(layout, INEXACT) if case.size != "plain"]
    for case in [*some_cases(row, layout, len(INEXACT)), *empty[LAYOUTS.index(layout) % 2 :: 2]]:
        cell = Cell(row, case)
        cell.agree(cell.step)


@every_layout
@differentiable_rows
def test_double_backward(row, layout):
    for cell in some_cells(row, layout, 2):

        def second(function, cell=cell):
            result = wide(function(*cell.inputs))
            return cell.gradients(*cell.gradients(result * result, create_graph=True))

        cell.agree(second)


@every_layout
@differentiable_rows
def test_forward_mode(row, layout):
    for cell in some_cells(row, layout, 2):

        def tangent(function, cell=cell):
            with forward_ad.dual_level():
                duals = [forward_ad.make_dual(x.detach(), cell.random(x)) for x in cell.inputs]
                return forward_ad.unpack_dual(function(*duals))

        cell.agree(tangent)


@every_layout
@differentiable_rows
def test_grad_and_jvp(row, layout):
    for cell in some_cells(row, layout, 1):

        def both(function, cell=cell):
            tangents = tuple(map(cell.random, cell.inputs))
            return grad(lambda x: cell.loss(function(*x)))(cell.inputs), jvp(
                function, cell.inputs, tangents
            )

        cell.agree(both)


@every_layout
@every_row
def test_vmap(row, layout):
    for n, cell in enumerate(some_cells(row, layout, 3)):
        # The last run maps every operand, and the others one each.
        dims = [
            -1 if n == 2 or i == n % len(cell.inputs) else None for i in range(len(cell.inputs))
        ]
        pairs = list(zip(cell.inputs, dims, strict=True))
        samples = [[x if dim is None else x * scale for x, dim in pairs] for scale in (1, 2)]
        stacked = [
            a if dim is None else torch.stack([a, b], dim)
            for a, b, dim in zip(*samples, dims, strict=True)
        ]
        mapped = vmap(cell.ours, tuple(dims))
        if row.reads_values:
            with pytest.raises(ValueError, match="under vmap"):
                mapped(*stacked)
            continue

        def run(function, cell=cell, samples=samples, stacked=stacked, mapped=mapped):
            if function is mapped:
                return mapped(*stacked)
            return torch.stack([function(*sample) for sample in samples])

        cell.agree(run, mapped)


@every_layout
@differentiable_rows
def test_jacobian_and_hessian(row, layout):
    for cell in some_cells(row, layout, 1, DOUBLES[:1]):

        def along_three_directions(function, cell=cell):
            directions = [cell.random(x, 3).movedim(0, -1) for x in cell.inputs]

            def moved(step):
                pairs = zip(cell.inputs, directions, strict=True)
                result = function(*(x.detach() + direction @ step for x, direction in pairs))
                result = result.where(result.isfinite(), 0).flatten()
                return cell.random(result, 2) @ result.square()

            origin = torch.zeros(3, dtype=torch.float64)
            return jacrev(moved)(origin), hessian(moved)(origin)

        cell.agree(along_three_directions)


@every_layout
@differentiable_rows
def test_checkpoint(row, layout):
    for cell in some_cells(row, layout, 1):
        cell.agree(cell.step, lambda *x, cell=cell: checkpoint(cell.ours, *x, use_reentrant=False))


@every_layout
@differentiable_rows
def test_autocast(row, layout):
    for cell in some_cells(row, layout, 1, HALVES[1:]):
        cell.inputs = tuple(x.detach().float().requires_grad_() for x in cell.inputs)
        lowered = torch.autocast("cpu", torch.bfloat16)(cell.ours)
        if lowered(*cell.inputs).dtype != torch.bfloat16:
            cell.roundings, cell.eps = 256, torch.finfo(torch.float32).eps
        cell.agree(cell.step, lowered)


def facts(x):
    return x.shape, x.dtype, x.pattern.form if isinstance(x, sp.SparseArray) else None


@every_layout
@every_row
def test_meta_and_fake_tensors(row, layout):
    for cell in some_cells(row, layout, 1):
        real, constants = cell.call(*cell.inputs), cell.all_values
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        for context, move in [
            (mode, mode.from_tensor),
            (contextlib.nullcontext(), lambda x: x.to("meta")),
        ]:
            inputs = [move(x.detach()).requires_grad_() for x in cell.inputs]
            cell.all_values = list(map(move, constants))
            with cell.noted(), context:
                result = cell.call(*inputs)
                assert facts(result) == facts(real)
                if row.differentiable:
                    values = values_of(result)
                    found = torch.autograd.grad(
                        values, inputs, torch.ones_like(values), materialize_grads=True
                    )
                    assert [x.shape for x in found] == [x.shape for x in inputs]


class Together(torch.nn.Module):
    """Several cells as one function, since a graph costs much more than a node."""

    def __init__(self, cells):
        super().__init__()
        self.cells = cells
        self.inputs = [cell.inputs for cell in cells]

    def forward(self, inputs):
        return [cell.ours(*x) for cell, x in zip(self.cells, inputs, strict=True)]

    def assert_matches(self, results):
        pairs = list(zip(self.cells, results, strict=True))
        loss = sum(cell.loss(result) for cell, result in pairs)
        found = iter(gradients(loss, [x for inputs in self.inputs for x in inputs]))
        for cell, result in pairs:
            cell.rewind()
            cell.compare((result, [next(found) for _ in cell.inputs]), cell.step(cell.theirs))


def one_cell(row, turn):
    return some_cells(row, LAYOUTS[(ROWS.index(row) + turn) % len(LAYOUTS)], 1)[0]


@every_row
def test_compile(row):
    torch._dynamo.reset()
    model = Together([one_cell(row, 0)])
    step = torch.compile(model, backend="aot_eager", fullgraph=not row.breaks_graph)
    model.assert_matches(step(model.inputs))


@every_row
def test_export(row):
    model = Together([one_cell(row, 1)])
    model.assert_matches(torch.export.export(model, (model.inputs,)).module()(model.inputs))


@pytest.mark.parametrize("part", range(3))
def test_inductor(part):
    torch._dynamo.reset()
    model = Together([one_cell(row, 3) for row in ROWS[part::3] if not row.breaks_graph])
    model.assert_matches(torch.compile(model, fullgraph=True)(model.inputs))
