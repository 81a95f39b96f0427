from collections.abc import Callable
from typing import Any

class Dispatcher:
    name: str
    shape: Callable[..., tuple[int, ...]]
    dtype: Any
    def __call__(self, structure: Any, *operands: Any, out: Any = None, **options: Any) -> Any: ...
