"""Reading a video's frames at a chosen rate."""

import math
import re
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
            stream = next(iter(container.streams.video), None)
            if stream is None or stream.codec_context is None:
                raise UserError(f"{path}: cannot be decoded (it has no picture of a known kind)")
            last_slot = -1
            for number, (time, frame) in enumerate(_timed_frames(container, stream, path)):
                slot = math.floor((time + _ROUNDING) * rate) if rate else number
                if slot > last_slot:
                    last_slot = slot
                    yield Frame(number, round(time, 3), _as_shown(frame, stream))
    except FileNotFoundError:
        raise UserError(f"{path}: no such file") from None
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"{path}: cannot be decoded ({error.strerror})") from None


def _as_shown(frame: Any, stream: Any) -> Photo:
    """Upright, with square pixels."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    return Photo(np.rot90(pixels, round(frame.rotation / 90)))


def _timed_frames(container: Any, stream: Any, path: str) -> Iterator[tuple[float, Any]]:
    period, is_avi = 1 / float(stream.guessed_rate or 1), container.format.name == "avi"
    zero, time, end = None, 0.0, 0.0
    for frame in container.decode(stream):
        if frame.is_corrupt:
            raise UserError(f"{path}: cannot be decoded (it is damaged at {end:.1f} s)")
        # AVI stores only the order of decoding, and nothing for a frame that repeats the last.
        stamp = frame.dts if is_avi else frame.pts
        if stamp is None:
            time = end
        else:
            clock = float(stamp * stream.time_base)
            if zero is None or clock - zero < time:  # joined clips start their clocks again
                zero = clock - end
            time = clock - zero
        end = time + (period if is_avi else float(frame.duration * stream.time_base) or period)
        yield time, frame
    if not end or end < _stated_seconds(container, stream) - _MISSING_SECONDS:
        raise UserError(f"{path}: cannot be decoded (it is cut short at {end:.1f} s)")


def _stated_seconds(container: Any, stream: Any) -> float:
    """0 where the file does not say. Its own length may be that of a longer sound track."""
    if container.format.name == "avi":  # its duration is worked out from what is left of the file
        return float(stream.frames * stream.time_base)
    if stated := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, stated.groups())  # Matroska's, from time 0
        start = float((stream.start_time or 0) * stream.time_base)
        return (hours * 60 + minutes) * 60 + seconds - start
    return float((stream.duration or 0) * stream.time_base)
