"""The derivative of a sparse product is the same primitive, on the patterns of the factors."""

from __future__ import annotations

from torch import Tensor

from spcore._pattern.product import Product
from spcore._primitives.sparse_product import spgemm
from spcore._torch.autograd import Gradients, Wanted, derivative
from spcore._torch.rules.products import adjoint_values, transposed_values


@derivative(spgemm, reads={"left": ["right"], "right": ["left"]}, on=lambda P: (P.left, P.right))
def spgemm_gradients(
    product: Product, grad: Tensor, wanted: Wanted, left: Tensor, right: Tensor, result: Tensor
) -> Gradients:
    """For ``C = A B``: ``dA = dC Bᴴ`` and ``dB = Aᴴ dC``, each at its own entries."""
    C, A, B = product.out, product.left, product.right
    to_left = to_right = None
    if wanted[0]:
        to_left = spgemm(Product(A, C, B.T, not product.by_dots), grad, adjoint_values(B, right))
    if wanted[1] and product.by_dots:
        to_right = spgemm(Product(B, A.T, C, True), adjoint_values(A, left), grad)
    elif wanted[1]:
        # Transposed, so that the pattern that holds every entry stands on the left.
        flipped = spgemm(Product(B.T, C.T, A, True), transposed_values(C, grad), left.conj())
        to_right = transposed_values(B.T, flipped)
    return to_left, to_right
