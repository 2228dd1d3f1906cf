"""The rows of speed.py, by the part of the product that they time."""
