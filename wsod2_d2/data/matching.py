"""Which of a data set's photos another file shows: the same bytes, or a copy that a tool made."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from wsod2_d2.data.finding import as_path, is_photo
from wsod2_d2.data.images import Photo
from wsod2_d2.data.listing import first_few
from wsod2_d2.data.records import folded
from wsod2_d2.errors import UserError

THUMBNAIL = (24, 24)
# Compressing or resizing a photo moves no level of its thumbnail further than this, out of 255.
_COPY_DISTANCE = 12
_CLEARLY_NEARER = 2  # times, than the next photo of a burst


class PhotoMatcher:
    def __init__(self, paths: Sequence[str], thumbnail: Callable[[Photo], np.ndarray]) -> None:
        """`thumbnail` gives a photo's pixels at the size THUMBNAIL."""
        self._thumbnail = thumbnail
        self._by_digest = {Photo(path).digest: path for path in paths}
        self._by_name = defaultdict(list)
        for path in paths:
            self._by_name[_parts(path)[0]].append(path)

    def __call__(self, path: str) -> str | None:
        """The photo that `path` shows. Where there is no such file, the one that it names."""
        if not os.path.isfile(path):
            return _only(path, self._namesakes(path))
        photo = Photo(path)
        return self._by_digest.get(photo.digest) or _only(path, self._originals(photo))

    @functools.cached_property
    def _thumbnails(self) -> np.ndarray:
        photos = map(Photo, self._by_digest.values())
        return np.array([self._thumbnail(photo).ravel() for photo in photos], np.int16)

    def _originals(self, copy: Photo) -> list[str]:
        distances = np.abs(self._thumbnails - self._thumbnail(copy).ravel()).max(axis=1)
        limit = min(_CLEARLY_NEARER * (distances.min() + 1), _COPY_DISTANCE)
        paths = list(self._by_digest.values())
        alike = [paths[index] for index in np.flatnonzero(distances <= limit)]
        return [path for path in self._namesakes(str(copy.path)) if path in alike] or alike

    def _namesakes(self, path: str) -> list[str]:
        """Of the photos with this name, those that also share most of the folders before it."""
        wanted = _parts(path)
        shared = {
            own: len(os.path.commonprefix([wanted, _parts(own)]))
            for own in self._by_name.get(wanted[0], [])
        }
        return [own for own, count in shared.items() if count == max(shared.values())]


def _parts(path: str) -> list[str]:
    """The name without its suffix, and then the folders outwards."""
    bare = os.path.splitext(path)[0] if is_photo(path) else path
    return folded(as_path(bare)).split("/")[::-1]


def _only(path: str, candidates: list[str]) -> str | None:
    if len({Photo(candidate).digest for candidate in candidates}) > 1:
        raise UserError(
            f"{path} could be any of {first_few(candidates)}. "
            "Keep the very photos that the boxes were drawn on beside the boxes."
        )
    return candidates[0] if candidates else None
