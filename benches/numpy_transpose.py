"""NumPy on the matrices that `core.rs` gives the weight kernel: `python -m benches.numpy_transpose`."""

import timeit
from functools import partial

import numpy as np

ROWS, ROW_BYTES = 4096, 8192

for width in (1, 2, 4, 8):
    matrix = np.ones((ROWS, ROW_BYTES // width), f"u{width}")
    seconds = min(
        timeit.repeat(partial(np.copyto, np.ones(matrix.T.shape, matrix.dtype), matrix.T), number=1, repeat=5)
    )
    print(f"numpy, {width}-byte elements: {matrix.nbytes / seconds / 2**30:.2f} GiB/s")
