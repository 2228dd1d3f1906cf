"""Boxes written in other tools' formats."""
