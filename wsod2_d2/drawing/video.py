"""Drawn frames as a video that browsers and phones play: H.264 in MP4."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import Image

from wsod2_d2.data.files import replacing

_TICKS = 1000  # a second


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a picture at a time in seconds. An error leaves no file."""
    import av

    with replacing(path, durable=False) as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
        stream.codec_context.time_base, last_tick = Fraction(1, _TICKS), -1

        def add(image: Image.Image, time: float) -> None:
            nonlocal last_tick
            if last_tick < 0:  # H.264 takes even sides
                stream.width, stream.height = (side + side % 2 for side in image.size)
            frame = av.VideoFrame.from_image(image)
            frame.pts = last_tick = max(round(time * _TICKS), last_tick + 1)
            frame.time_base = Fraction(1, _TICKS)
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
