"""The trainer, its solver and checkpoints, the stage runner, and the processes."""
