"""Image -> ranked boxes."""
