"""Which photos to offer first: every class early, then the doubtful ones, and no near-copies."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice

import numpy as np

from wsod2_d2.review.suggestions import Suggestion

_TYPICAL_PHOTOS = 5  # of each class come before its doubtful ones
_CONTRADICTIONS_EVERY = 5  # photos
_SCREENED_PHOTOS = 200  # at the head of the queue are compared with those before them
_NEAR_COPY = 8  # levels out of 255: the mean difference between two thumbnails


def review_order(
    photos: Mapping[str, Suggestion],
    checked: Collection[str],
    boxed: np.ndarray,
    thumbnail: Callable[[str], np.ndarray],
) -> list[str]:
    """The photos that are not `checked`. `boxed` counts each class's boxed photos."""
    left = {key: photo for key, photo in photos.items() if key not in checked}
    contradicted = [key for key, photo in left.items() if photo.contradiction is not None]
    contradicted.sort(key=lambda key: -left[key].found.scores[0])
    others = {key: x for key, x in left.items() if x.tags and x.contradiction is None}
    order = list(_by_class(others, boxed.copy()))
    # Wrong tags wait until every class has been seen once.
    first = int((boxed == 0).sum())
    for place, key in enumerate(contradicted):
        order.insert(first + (place + 1) * _CONTRADICTIONS_EVERY - 1, key)
    order += [key for key, x in left.items() if not x.tags and x.contradiction is None]
    return _near_copies_last(order, [key for key in checked if key in photos], thumbnail)


def _by_class(photos: dict[str, Suggestion], counts: np.ndarray) -> Iterator[str]:
    """Always a photo of the class that has the fewest so far."""
    with_class: dict[int, list[str]] = {}
    for key, photo in photos.items():
        for tag in photo.tags:
            with_class.setdefault(tag, []).append(key)
    typical = {tag: iter(_typical_first(photos, keys, tag)) for tag, keys in with_class.items()}
    doubtful = {tag: iter(_doubtful_first(photos, keys, tag)) for tag, keys in with_class.items()}
    offered = set()
    while with_class:
        tag = min(with_class, key=counts.__getitem__)
        source = typical[tag] if counts[tag] < _TYPICAL_PHOTOS else doubtful[tag]
        if (chosen := next((key for key in source if key not in offered), None)) is None:
            del with_class[tag]
            continue
        offered.add(chosen)
        counts[photos[chosen].tags] += 1
        yield chosen


def _typical_first(photos: dict[str, Suggestion], keys: list[str], tag: int) -> list[str]:
    return keys


def _doubtful_first(photos: dict[str, Suggestion], keys: list[str], tag: int) -> list[str]:
    return sorted(keys, key=lambda key: photos[key].best_score(tag))


def _near_copies_last(
    order: list[str], checked: list[str], thumbnail: Callable[[str], np.ndarray]
) -> list[str]:
    def levels(key: str) -> np.ndarray:
        return thumbnail(key).astype(np.int16).ravel()

    seen, copies = list(map(levels, checked[-_SCREENED_PHOTOS:])), dict[str, None]()
    for key in islice(order, _SCREENED_PHOTOS):
        own = levels(key)
        if seen and np.abs(np.array(seen) - own).mean(axis=1).min() < _NEAR_COPY:
            copies[key] = None
        else:
            seen.append(own)
    return [key for key in order if key not in copies] + list(copies)
