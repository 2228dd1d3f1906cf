"""WSDDN, OICR, WSOD² and ZLDN: their heads, mining, losses and hooks.

Shapes: R proposals, C classes, S seeds, P positives. Class C is the background.
"""
