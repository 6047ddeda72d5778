"""The loop that fits the factors, its stopping test, and warm starts."""
