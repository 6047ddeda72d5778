"""Metrics, and the protocols that measure them."""
