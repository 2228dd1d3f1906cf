"""Reading a video's frames at a chosen rate."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from wsod2_d2.data.finding import suffix
from wsod2_d2.data.images import Photo
from wsod2_d2.errors import UserError

VIDEO_SUFFIXES = frozenset(
    {
        ".mp4",
        ".m4v",
        ".mov",
        ".3gp",
        ".avi",
        ".mkv",
        ".webm",
        ".mpg",
        ".mpeg",
        ".mts",
        ".m2ts",
        ".wmv",
    }
)
# Not all that FFmpeg knows: a playlist under a video's name would have it open other addresses.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,asf"
_MISSING_SECONDS = 1  # a file that ends this long before its stated end has been cut short
_ROUNDING = 1e-3  # seconds: some containers keep times in thousandths


class Frame(NamedTuple):
    number: int  # from 0, among all of the video's frames
    time: float  # seconds from the first
    photo: Photo  # upright


def is_video(path: str) -> bool:
    return suffix(path) in VIDEO_SUFFIXES


def read_frames(path: str, rate: float) -> Iterator[Frame]:
    """`rate` frames a second at most, or all at 0. Raises UserError where it finds damage."""
    import av  # slow to import, and photos do not need it

    try:
        options = {"format_whitelist": _CONTAINERS}
        with open(path, "rb") as file, av.open(file, "r", container_options=options) as container:
            if not container.streams.video:
                raise UserError(f"{path}: has no picture")
            last_slot = -1
            for number, (time, frame) in enumerate(_timed_frames(container, path)):
                slot = math.floor((time + _ROUNDING) * rate) if rate else number
                if slot > last_slot:
                    last_slot = slot
                    upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(number, round(time, 3), Photo(upright))
    except FileNotFoundError:
        raise UserError(f"{path}: no such file") from None
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"{path}: cannot be decoded ({error.strerror})") from None


def _timed_frames(container: Any, path: str) -> Iterator[tuple[float, Any]]:
    stream, start, end = container.streams.video[0], None, 0.0
    period = 1 / float(stream.guessed_rate or 1)
    for frame in container.decode(stream):
        if frame.is_corrupt:
            raise UserError(f"{path}: cannot be decoded (it is damaged at {end:.1f} s)")
        if start is None:
            start = frame.time or 0.0
        time = end if frame.time is None else frame.time - start
        end = time + (float(frame.duration * stream.time_base) or period)
        yield time, frame
    if start is None or end < _stated_seconds(container, stream) - _MISSING_SECONDS:
        raise UserError(f"{path}: cannot be decoded (it is cut short at {end:.1f} s)")


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # its duration is worked out from what is left of the file
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # The file's own length may be that of a longer sound track.
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0
