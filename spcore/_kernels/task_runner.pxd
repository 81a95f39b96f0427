ctypedef void (*Task)(void* job, Py_ssize_t task, int worker) noexcept nogil

# The threads that are worth waking for work of about this many processor cycles.
cdef int workers_for(double cycles) noexcept

# Call run(job, task, worker) for each task, without the GIL. No two calls at once have the same
# worker, which is below `workers`. A result must not depend on which worker ran a task.
cdef void parallel_for(Task run, void* job, Py_ssize_t tasks, int workers) noexcept
