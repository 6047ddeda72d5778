"""What the NumPy and Numba code shares. Nothing here imports Spark."""
