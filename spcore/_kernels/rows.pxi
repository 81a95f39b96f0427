# What the kernels of sparse times dense work on: one span times one panel.

# Where a block starts among the values, and its rows in the panel, in numbers.
cdef struct Place:
    Py_ssize_t values, x


# Entries count as in the view, and rows from the span's first. Steps are in numbers.
cdef struct Rows:
    const int64_t* ptr
    Py_ssize_t count
    const void* x
    void* y
    Py_ssize_t x_step, y_step, cols

    # For blocks:
    Py_ssize_t height, width, row_step, col_step
    const Place* places  # for each entry, and one more, which is fetched ahead

    # For single entries:
    Indices idx
    const uint16_t* order  # of the rows; NULL for their own
    Py_ssize_t prefetch_until  # the entry at which to stop, so 0 for none
    bint streams  # the result goes around the caches
    Py_ssize_t first_col, depth, slab  # the rows of x, and how many to take at a time; 0 for all

    # For a vector:
    Py_ssize_t short_below  # the entries in an average row, below which products are listed
    void* products  # room for one for each entry
