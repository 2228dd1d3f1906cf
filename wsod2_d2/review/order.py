"""Which photos to offer first: every class early, then the doubtful ones, and no near-copies."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain

import numpy as np

from wsod2_d2.review.suggestions import Suggestion

_FIRST_PHOTOS = 5  # of each class, in file order, come before its doubtful ones
_CONTRADICTIONS_EVERY = 5  # photos
_SCREENED_PHOTOS = 200  # at the head of the queue are compared with those before them
_NEAR_COPY = 0.2  # the mean difference of two thumbnails, in standard deviations of one's levels

Photos = Mapping[str, Suggestion]


def review_order(
    photos: Photos,
    checked: Collection[str],
    boxed: np.ndarray,
    thumbnail: Callable[[str], np.ndarray],
) -> list[str]:
    """The photos that are not `checked`. `boxed` counts each class's boxed photos."""
    left = {key: photo for key, photo in photos.items() if key not in checked}
    contradicted = [key for key, photo in left.items() if photo.contradiction is not None]
    contradicted.sort(key=lambda key: -left[key].found.scores[0])
    others = {key: photo for key, photo in left.items() if photo.contradiction is None}
    queues = {}
    for tag, keys in _by_class(photos).items():
        own = [key for key in keys if key in others]
        doubtful = sorted(own, key=lambda key: photos[key].best_score(tag))
        queues[tag] = chain(own[: max(_FIRST_PHOTOS - boxed[tag], 0)], doubtful)
    order = list(_rarest_class_first(photos, queues, boxed.copy()))
    first = int((boxed == 0).sum())  # wrong tags wait until every class has been seen
    for place, key in enumerate(contradicted, 1):
        order.insert(first + place * _CONTRADICTIONS_EVERY - 1, key)
    order += [key for key, photo in others.items() if not photo.tags]
    return _near_copies_last(order, list(checked), thumbnail)


def _by_class(photos: Photos) -> dict[int, list[str]]:
    keys: dict[int, list[str]] = {}
    for key, photo in photos.items():
        for tag in photo.tags:
            keys.setdefault(tag, []).append(key)
    return dict(sorted(keys.items()))


def _rarest_class_first(
    photos: Photos, queues: Mapping[int, Iterator[str]], counts: np.ndarray
) -> Iterator[str]:
    tags, offered = list(queues), set()
    while tags:
        tag = min(tags, key=counts.__getitem__)
        if (chosen := next((key for key in queues[tag] if key not in offered), None)) is None:
            tags.remove(tag)
            continue
        offered.add(chosen)
        counts[photos[chosen].tags] += 1
        yield chosen


def _near_copies_last(
    order: list[str], checked: list[str], thumbnail: Callable[[str], np.ndarray]
) -> list[str]:
    def levels(key: str) -> np.ndarray:
        return thumbnail(key).astype(np.int16).ravel()

    seen, copies = list(map(levels, checked[-_SCREENED_PHOTOS:])), dict[str, None]()
    for key in order[:_SCREENED_PHOTOS]:
        own = levels(key)
        if seen and np.abs(np.array(seen) - own).mean(axis=1).min() <= _NEAR_COPY * own.std():
            copies[key] = None
        else:
            seen.append(own)
    return [key for key in order if key not in copies] + list(copies)
