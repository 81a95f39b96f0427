"""The manual's examples that need CUDA."""

import pytest

from tests import manual
from tests.cuda.cuda_cases import needs_gpu


@pytest.mark.parametrize("page", manual.programs("cupy"))
def test_examples_on_cupy(page):
    manual.run(page, "cupy")


@needs_gpu
@pytest.mark.parametrize("page", manual.programs("torch.cuda"))
def test_examples_on_torch(page):
    manual.run(page, "torch.cuda")
