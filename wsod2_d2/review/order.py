"""Which photos to offer first: every class early, then the doubtful ones, and no near-copies."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain, islice

import numpy as np

from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.review.suggestions import Suggestion

_TYPICAL_PHOTOS = 5  # of each class come before its doubtful ones
_CANDIDATES = 600  # photos, shared among the classes, from which the typical ones are chosen
_CROWD = 6  # objects; a photo with more is only more work to box
_CONTRADICTIONS_EVERY = 5  # photos
_SCREENED_PHOTOS = 200  # at the head of the queue are compared with those before them
_NEAR_COPY = 0.2  # the mean difference of two thumbnails, in standard deviations of one's levels

Photos = Mapping[str, Suggestion]


def candidates(photos: Photos) -> list[str]:
    """The photos whose `looks` the order needs."""
    by_class = _by_class(photos).values()
    each = max(_CANDIDATES // len(by_class), _TYPICAL_PHOTOS)
    return list(dict.fromkeys(key for keys in by_class for key in evenly_spaced(keys, each)))


def review_order(
    photos: Photos,
    checked: Collection[str],
    boxed: np.ndarray,
    looks: Mapping[str, np.ndarray],
    thumbnail: Callable[[str], np.ndarray],
) -> list[str]:
    """The photos that are not `checked`.

    `boxed` counts each class's boxed photos, and `looks` are the candidates' mean tokens.
    """
    left = {key: photo for key, photo in photos.items() if key not in checked}
    contradicted = [key for key, photo in left.items() if photo.contradiction is not None]
    contradicted.sort(key=lambda key: -left[key].found.scores[0])
    others = {key: photo for key, photo in left.items() if photo.contradiction is None}
    queues = {}
    for tag, keys in _by_class(others).items():
        done = [key for key in checked if tag in photos[key].tags]
        typical = _most_typical(photos, tag, keys, done, looks)
        doubtful = sorted(keys, key=lambda key: photos[key].best_score(tag))
        queues[tag] = chain(islice(typical, max(_TYPICAL_PHOTOS - boxed[tag], 0)), doubtful)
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


def _most_typical(
    photos: Photos, tag: int, keys: list[str], done: list[str], looks: Mapping[str, np.ndarray]
) -> Iterator[str]:
    """Greedy facility location: each next photo looks most like those that none so far does.

    A photo with several objects counts for more, since it shows where one ends.
    """
    keys, done = ([key for key in own if key in looks] for own in (keys, done))
    if not keys:
        return
    directions = np.array([looks[key] / np.linalg.norm(looks[key]) for key in [*keys, *done]])
    likeness = directions @ directions[: len(keys)].T
    likeness -= np.median(likeness)
    covered = likeness[len(keys) :].max(axis=0, initial=0)
    weights = np.sqrt([min(len(photos[key].boxes_of(tag)), _CROWD) for key in keys])
    while True:
        best = (np.maximum(likeness[: len(keys)] - covered, 0).sum(axis=1) * weights).argmax()
        covered = np.maximum(covered, likeness[best])
        yield keys[best]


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
