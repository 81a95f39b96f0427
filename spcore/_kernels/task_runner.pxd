ctypedef void (*Task)(void* job, Py_ssize_t task, int worker) noexcept nogil

# Between these two, this thread's kernels run on a loaded OpenMP runtime's team of `threads`.
# That team spins for milliseconds after its work, so it also gets the index work that follows,
# until `prefer_own_threads` says that the program has gone back to NumPy.
cdef void enter_openmp(int threads) noexcept
cdef void leave_openmp() noexcept
cdef void prefer_own_threads() noexcept

# The threads that are worth waking for work of about this many processor cycles.
cdef int workers_for(double cycles) noexcept

# Call run(job, task, worker) for each task, without the GIL. No two calls at once have the same
# worker, which is below `workers`. A result must not depend on which worker ran a task.
cdef void parallel_for(Task run, void* job, Py_ssize_t tasks, int workers) noexcept
