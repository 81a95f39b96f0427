"""Every suite: a function from the data folder's files to cases."""

from benchmarks.suites import (
    algebra,
    attention,
    autograd,
    files,
    graphs,
    layers,
    products,
    structure,
)

SUITES = {
    "spmm": products.spmm,
    "layouts": products.layouts,
    "sddmm": products.sddmm,
    "bsr-spmm": products.bsr_spmm,
    "bsr-sddmm": products.bsr_sddmm,
    "spmv": products.spmv,
    "programs": products.programs,
    "autograd": autograd.training,
    "overhead": autograd.overhead,
    "graphs": graphs.epochs,
    "linear": layers.linear,
    "conversion": structure.conversion,
    "indexing": structure.indexing,
    "construction": structure.construction,
    "arithmetic": algebra.arithmetic,
    "reductions": algebra.reductions,
    "spgemm": algebra.spgemm,
    "solve": algebra.solve,
    "attention": attention.beside_dense,
    "attention-flex": attention.beside_flex,
    "cg": algebra.cg,
    "files": files.files,
    "spgemm-sorted": algebra.spgemm_sorted,
    "scaling": products.scaling,
}
ON_REQUEST = {"spgemm-sorted", "scaling"}
