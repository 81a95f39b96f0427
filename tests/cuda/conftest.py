"""These tests need a ``cupy``: the real one and a GPU, or ``standin`` on the path."""

import os
from importlib.util import find_spec

collect_ignore = ["standin"]
if find_spec("cupy") is None:
    collect_ignore_glob = ["*.py"]
elif os.environ.get("SPCORE_NO_MEMORY_POOL"):
    import cupy

    # Within a pool, compute-sanitizer cannot tell where one array ends.
    cupy.cuda.set_allocator(None)
