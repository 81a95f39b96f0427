from spcore._dense import Array
from spcore._pattern import Pattern

def plain_product(pattern: Pattern, values: Array, x: Array) -> Array | None: ...
