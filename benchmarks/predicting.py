"""`predict` through the command and through Python, on small and large inputs.

./run python benchmarks/predicting.py RUN PHOTOS [--count N] [--only ROW,...] [KEY VALUE...]

The 50-megapixel photo and the video, 20 s of 1080p at 30 frames a second, are made from the first
of PHOTOS. Whole processes are timed, with their start; the first row is that start's floor.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from paths.measuring import process_cost
from PIL import Image

from wsod2_d2.config.loading import pairs
from wsod2_d2.data.finding import photos_under
from wsod2_d2.drawing.video import video_writer
from wsod2_d2.tables import table

PYTHON = """
import sys
from wsod2_d2 import Detector
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.video import is_video, read_frames
source, images = {source!r}, [{source!r}]
if is_video(source):
    images = (frame.photo.pixels(frame.photo.size) for frame in read_frames(source, 2))
elif {is_folder}:
    images = photos_under(source)
print(sum(map(len, Detector.load({run!r}, {changes!r})(images))))
"""


def inputs(photos: list[str], count: int, folder: Path) -> dict[str, Path]:
    picture, many = Image.open(photos[0]), folder / "many"
    many.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos)):
        (many / f"{number}{Path(photo).suffix}").symlink_to(Path(photo).resolve())
    picture.resize((8660, 5774)).save(folder / "large.jpg")
    wide = picture.resize((2220, 1080))
    with video_writer(folder / "video.mp4") as add:
        for frame in range(600):
            add(wide.crop((frame // 2, 0, frame // 2 + 1920, 1080)), frame / 30)
    made = {"large": folder / "large.jpg", "video": folder / "video.mp4", "many": many}
    return {"one": Path(photos[0])} | made


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run")
    parser.add_argument("photos")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--only", type=lambda text: text.split(","), default="one,large,video,many")
    args, keys = parser.parse_known_args()
    rows = [
        ("importing torch and Detectron2", *process_cost("-c", "import detectron2.modeling") * 2)
    ]
    with tempfile.TemporaryDirectory() as folder:
        sources = inputs(photos_under(args.photos), args.count, Path(folder))
        for name in args.only:
            source, out = sources[name], Path(folder, f"out-{name}")
            command = process_cost(
                "-m", "wsod2_d2", "predict", args.run, source, "--out", out, *keys
            )
            fields = {"source": str(source), "is_folder": source.is_dir(), "changes": pairs(keys)}
            rows.append(
                (name, *command, *process_cost("-c", PYTHON.format(run=args.run, **fields)))
            )
    print(table(("input", "command, with drawings: s", "MB", "Python: s", "MB"), rows))


if __name__ == "__main__":
    main()
