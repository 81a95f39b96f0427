import numpy as np

import spcore as sp
from tests.table.cases import REALS
from tests.table.checks import Check, dense, row, stored


def dense_attention(xp, q, k, v, bias, seen, scale):
    seen = xp.asarray(seen)
    # The scores are small, so the exponentials need no shift.
    weights = xp.exp(q @ k.mT * scale + bias) * seen
    totals = xp.sum(weights, axis=-1, keepdims=True)
    return weights / xp.where(totals == 0, 1, totals) @ v


@row(dtypes=REALS)
def attention_with_bias(make):
    mask = make.sparse(blocksize=(4, 3))
    seen = stored(mask)
    q, k = make.dense(*make.batch, make.rows, 5), make.dense(*make.batch[1:], make.cols, 5)
    return Check(
        (q, k, make.dense(make.cols, 3), mask),
        sp.attention,
        lambda xp, q, k, v, mask: dense_attention(xp, q, k, v, mask, seen, 5**-0.5),
    )


@row(dtypes=REALS)
def attention_causal_with_holes(make):
    mask = make.sparse(blocksize=(3, 6), density=0.7)
    mask = mask.with_values(make.dense(*mask.values.shape, dtype=bool))
    seen = dense(mask) & np.tri(make.rows, make.cols, dtype=bool)
    batch = (2, *(1 for _ in make.batch))
    return Check(
        (make.dense(*batch, make.rows, 4), *make.dense(2, *make.batch, make.cols, 4), mask),
        lambda *operands: sp.attention(*operands, scale=0.3, is_causal=True),
        lambda xp, q, k, v, _: dense_attention(xp, q, k, v, 0, seen, 0.3),
    )
