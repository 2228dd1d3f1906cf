"""Running a recipe: its stages, the trainer, and the processes."""
