"""From queries to ranked, calibrated and explained answers."""
