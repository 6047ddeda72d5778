"""The process that a local session's Python workers fork from. It loads the libraries once, for all of them."""

import sys
from importlib import import_module

import numpy as np

from sparkrel.numeric.arrays import lower_bound

if __name__ == "__main__":
    # Spark puts a zipped PySpark first, which would have to be compiled at every start.
    sys.path.sort(key=lambda entry: entry.endswith(".zip"))
    for module in ("pandas", "pyspark.worker", "sparkrel.pipeline"):
        import_module(module)
    # Numba sets itself up at the first call of any kernel.
    lower_bound(np.arange(1), 0, 1, 0)
    import_module("pyspark.daemon").manager()
