"""Every suite, and the groups that run together."""

from benchmarks.cases import Suite
from benchmarks.suites import (
    algebra,
    attention,
    autograd,
    files,
    fresh,
    graphs,
    layers,
    products,
    scaling,
    structure,
    sweep,
)

PRODUCT_PEERS, SPGEMM_PEERS = ("mkl", "torch", "blas"), ("mkl", "graphblas")
HEADLINE = {
    "spmm": Suite("CSR @ dense", products.spmm, PRODUCT_PEERS),
    "layouts": Suite("CSC, COO, transposed, dense @ sparse", products.layouts, ("scipy", "torch")),
    "sddmm": Suite("`sampled_addmm`", products.sddmm, ("torch",)),
    "bsr-spmm": Suite("BSR @ dense, blocks of 4 to 64", products.bsr_spmm, PRODUCT_PEERS),
    "bsr-sddmm": Suite("`sampled_addmm` on BSR", products.bsr_sddmm, ("torch", "gather")),
    "spmv": Suite("CSR @ vector", products.spmv, ("mkl",)),
    "autograd": Suite("`A @ X` and both gradients", autograd.training, ("torch", "gradutils")),
    "spgemm": Suite("Sparse @ sparse, first call", algebra.spgemm, SPGEMM_PEERS),
    "first-calls": Suite("Assembly and four more, first call", structure.first_calls, ("scipy",)),
    "unseen": Suite("`asarray` and one product", structure.unseen, ("scipy",)),
    "tiny": Suite("`A @ x` at 64 x 64", products.tiny, ("scipy",)),
    "beside-gemm": Suite("`A @ (X @ W)` with NumPy's GEMM", products.beside_gemm, ("scipy",)),
    "scipy-cg": Suite("SciPy's `cg` on a `SparseArray`", products.scipy_cg, ("scipy",)),
}
PROGRAMS = {
    "graphs": Suite("A GCN or GAT epoch", graphs.epochs),
    "linear": Suite("`SparseLinear` at 90% zeros", layers.linear),
    "attention": Suite("Attention, forward and backward", attention.beside_dense),
    "attention-flex": Suite("Attention beside FlexAttention", attention.beside_flex),
    "cg": Suite("`linalg.cg`", algebra.cg),
    "overhead": Suite("Calls with next to no work", autograd.overhead),
}
OTHER = {
    "spgemm-again": Suite(
        "Sparse @ sparse, same patterns again", algebra.spgemm_again, SPGEMM_PEERS
    ),
    "spgemm-sorted": Suite("Sparse @ sparse, peers sorting too", algebra.spgemm_sorted),
    "arithmetic": Suite("Arithmetic", algebra.arithmetic),
    "reductions": Suite("Reductions, softmax, `aggregate`", algebra.reductions),
    "solve": Suite("Triangular solves", algebra.solve),
    "indexing": Suite("Indexing and selecting", structure.indexing),
    "construction": Suite("Joining and generating", structure.construction),
    "conversion": Suite("Conversion", structure.conversion),
    "files": Suite("Files", files.files),
}
SUITES = {
    **HEADLINE,
    "fresh": Suite("Patterns that were not tuned on", fresh.fresh),
    "sweep": Suite("Every operation, layout and type", sweep.sweep),
    "scaling": Suite("Scaling", scaling.scaling),
    **PROGRAMS,
    **OTHER,
}
GROUPS = {"headline": HEADLINE, "programs": PROGRAMS, "other": OTHER, "all": SUITES}
