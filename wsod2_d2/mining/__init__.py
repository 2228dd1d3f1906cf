"""Scores + boxes + tags -> pseudo boxes. Pure array functions, each named for its equation.

Shapes: R proposals, C classes, S seeds. Class C is the background.
"""
