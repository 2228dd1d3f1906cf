"""From a model's scores to pseudo-boxes: the array functions that several recipes share.

Shapes: R proposals, C classes. Class C is the background.
"""
