"""The config: its keys, their checks, loading, and upgrading what an older release stored."""
