"""These tests need a ``cupy``: the real one and a GPU, or ``standin`` on the path."""

from importlib.util import find_spec

collect_ignore = ["standin"]
if find_spec("cupy") is None:
    collect_ignore_glob = ["*.py"]
