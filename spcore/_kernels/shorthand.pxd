cimport numpy as cnp
from libcpp.vector cimport vector

cdef enum:
    LENGTH_BITS = 5

cdef enum Spelling:
    PLAIN  # the view's own indices
    OFFSETS  # for each entry, its column less the base, in 16 bits
    # In 32 bits, for each stretch of rows that each shift the one before by one column: its
    # number of rows, their length, and the first row's offsets.
    SHIFTS
    RUNS  # in 32 bits, row by row: a count, then each run's offset and length


# How the columns of one span are written.
cdef struct Columns:
    Spelling spelling
    Py_ssize_t base
    void* code


cdef class Shorthand:
    cdef vector[Columns] spans
    cdef cnp.ndarray code  # 16 bits for each entry, which each span uses in its own way


cdef Shorthand shorthand_of(view, plan, int lanes)
