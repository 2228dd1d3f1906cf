"""Taking a part of a long sequence, the same part every time."""

import math
from typing import TypeVar

import numpy as np

Items = TypeVar("Items", list, np.ndarray)
T = TypeVar("T")


def at_most(items: Items, count: int) -> Items:
    """Every k-th item, for the smallest k that leaves `count` or fewer."""
    return items[:: max(math.ceil(len(items) / count), 1)]


def evenly_spaced(items: list[T], count: int) -> list[T]:
    """`count` items from the first to the last, or all of them if there are fewer."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]
