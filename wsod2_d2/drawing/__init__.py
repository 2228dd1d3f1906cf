"""Boxes and heat maps as pictures."""
