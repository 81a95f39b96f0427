"""``parallel_for``, and the threads behind it.

The pool is our own rather than OpenMP's for three reasons: its idle threads sleep at once without
any setting, so they leave the cores to BLAS; a caller never waits for a thread that is slow to
wake; and it survives ``fork``. Work on tensors runs on torch's OpenMP threads instead, which would
otherwise spin beside ours.
"""

from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libcpp.atomic cimport atomic
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "<dlfcn.h>" nogil:
    void* RTLD_DEFAULT
    void* dlsym(void* library, const char* name)

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)() noexcept nogil)
    int sched_yield()

cdef extern from * nogil:
    """
    static thread_local int openmp_threads = 0, openmp_depth = 0;
    #ifdef __x86_64__
    #define relax() __builtin_ia32_pause()
    #elif defined(__aarch64__)
    #define relax() __asm__ volatile("isb")  // "yield" takes no time on most cores
    #else
    #define relax() ((void)0)
    #endif
    """
    int openmp_threads, openmp_depth
    void relax()

cpdef enum:
    MAX_THREADS = 256

cdef enum:
    CYCLES_PER_THREAD = 12_000
    SPIN_NANOSECONDS = 100_000

cdef enum State:
    IDLE
    ASLEEP
    OFFERED
    WORKING


# Each thread starts on a range of its own, which keeps its data in its cache from call to call.
cdef cppclass Range:
    atomic[Py_ssize_t] next
    Py_ssize_t stop
    char[112] padding  # against false sharing


cdef struct Region:
    Task run
    void* job
    int workers
    Range* ranges


cdef cppclass Worker:
    atomic[int] state
    PyThread_type_lock alarm
    Region* region
    char[104] padding


ctypedef void (*Body)(void*) noexcept nogil
ctypedef void (*OpenmpParallel)(Body, void*, unsigned, unsigned) noexcept nogil
ctypedef int (*OpenmpThreadNumber)() noexcept nogil

cdef int thread_limit = 1
cdef Worker[MAX_THREADS] pool  # the caller stands in for the first
cdef int pool_size = 1
cdef atomic[int] pool_in_use
cdef bint forked = False
cdef OpenmpParallel openmp_parallel = NULL
cdef OpenmpThreadNumber openmp_thread_number = NULL


def get_thread_limit():
    return thread_limit


def set_thread_limit(int threads):
    global thread_limit
    thread_limit = max(1, min(threads, MAX_THREADS))


cdef void enter_openmp(int threads) noexcept:
    global openmp_threads, openmp_depth, openmp_parallel, openmp_thread_number
    if not openmp_parallel:
        # The runtimes of GCC, LLVM and Intel all have these entries.
        openmp_thread_number = <OpenmpThreadNumber>dlsym(RTLD_DEFAULT, "omp_get_thread_num")
        openmp_parallel = <OpenmpParallel>dlsym(RTLD_DEFAULT, "GOMP_parallel")
    openmp_threads = threads
    openmp_depth += 1


cdef void leave_openmp() noexcept:
    global openmp_depth
    openmp_depth -= 1


cdef void prefer_own_threads() noexcept:
    global openmp_threads
    if not openmp_depth:
        openmp_threads = 0


cdef int workers_for(double cycles) noexcept:
    cdef int limit = min(thread_limit, openmp_threads) if openmp_threads else thread_limit
    return <int>max(1.0, min(<double>limit, cycles / CYCLES_PER_THREAD))


cdef void parallel_for(Task run, void* job, Py_ssize_t tasks, int workers) noexcept:
    cdef Range[MAX_THREADS] ranges
    cdef Region region = Region(run, job, <int>min(workers, tasks), &ranges[0])
    cdef Py_ssize_t task
    cdef int worker
    # OpenMP's threads are gone after a fork, and it would wait for them for ever.
    cdef bint on_openmp = openmp_threads and openmp_parallel and not forked
    if not on_openmp:
        region.workers = grow_pool(region.workers)
    with nogil:
        if region.workers <= 1:
            for task in range(tasks):
                run(job, task, 0)
            return
        for worker in range(region.workers):
            ranges[worker].next.store(tasks * worker // region.workers)
            ranges[worker].stop = tasks * (worker + 1) // region.workers
        if on_openmp:
            openmp_parallel(work_for_openmp, &region, openmp_threads, 0)
        elif pool_in_use.exchange(True):
            work(&region, 0)
        else:
            work_with_pool(&region)
            pool_in_use.store(False)


cdef void work(Region* region, int worker) noexcept nogil:
    """Run the worker's own tasks, then those that the others have not reached."""
    cdef Range* tasks
    cdef Py_ssize_t task
    cdef int turn
    for turn in range(region.workers):
        tasks = &region.ranges[(worker + turn) % region.workers]
        task = tasks.next.fetch_add(1)
        while task < tasks.stop:
            region.run(region.job, task, worker)
            task = tasks.next.fetch_add(1)


cdef void work_for_openmp(void* region) noexcept nogil:
    cdef int worker = openmp_thread_number()
    if worker < (<Region*>region).workers:
        work(<Region*>region, worker)


cdef void work_with_pool(Region* region) noexcept nogil:
    cdef int worker
    for worker in range(1, region.workers):
        pool[worker].region = region
        if pool[worker].state.exchange(OFFERED) == ASLEEP:
            PyThread_release_lock(pool[worker].alarm)
    work(region, 0)
    for worker in range(1, region.workers):
        if not change(&pool[worker], OFFERED, IDLE):
            while not leaves(&pool[worker], WORKING):
                sched_yield()


cdef int grow_pool(int wanted) noexcept:
    """Start threads until there are ``wanted``, and return how many of those there are."""
    global pool_size
    cdef Worker* worker
    while pool_size < wanted:
        worker = &pool[pool_size]
        worker.state.store(IDLE)
        worker.alarm = PyThread_allocate_lock()
        if not worker.alarm:
            break
        PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
        if <long>PyThread_start_new_thread(serve, worker) == -1:
            break
        pool_size += 1
    return min(pool_size, wanted)


cdef void serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef long long bedtime = now() + SPIN_NANOSECONDS
    while True:
        if change(worker, OFFERED, WORKING):
            work(worker.region, worker - &pool[0])
            worker.state.store(IDLE)
        elif leaves(worker, IDLE):
            continue
        elif now() < bedtime or not change(worker, IDLE, ASLEEP):
            sched_yield()
            continue
        else:
            PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
        bedtime = now() + SPIN_NANOSECONDS


cdef inline bint leaves(Worker* worker, int state) noexcept nogil:
    """Watch for some microseconds, which notices a change sooner than a system call would."""
    cdef int _
    for _ in range(256):
        if worker.state.load() != state:
            return True
        relax()
    return False


cdef inline bint change(Worker* worker, int before, int after) noexcept nogil:
    return worker.state.load() == before and worker.state.compare_exchange_strong(before, after)


cdef inline long long now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000LL + time.tv_nsec


cdef void forget_threads() noexcept nogil:
    global pool_size, forked
    pool_size, forked = 1, True
    pool_in_use.store(False)


pthread_atfork(NULL, NULL, forget_threads)
