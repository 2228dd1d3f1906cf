"""Make one of the eight sets that benchmarks/domains.py scores, from its public source.

git clone https://github.com/REPOSITORY CLONE
./run python benchmarks/domain_sets.py NAME CLONE SETS

SETS/NAME gets about 400 `train` and 150 `valid` photos in YOLO's layout, always the same ones.
The photos and boxes are the work of each set's authors.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import yaml
from PIL import ExifTags, Image

PHOTOS_A_SPLIT = {"train": 400, "valid": 150}
FEWEST_A_CLASS = {"train": 25, "valid": 3}  # photos; a rarer class is left out
MOST_CLASSES = 12
SMALLEST_SIDE = 2  # pixels, of a box
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")
DATA_SUFFIXES = (*PHOTO_SUFFIXES, ".txt", ".xml", ".json", ".yaml", ".csv")
HASH_SIDE = 8

Box = tuple[str, float, float, float, float]  # the class, then x1 y1 x2 y2
# The readers are not the product's: those refuse what is ambiguous, and public sets often are.
Reader = Callable[[Path, list[Path]], Iterator[tuple[Path, list[Box]]]]


def read_yolo(root: Path, photos: list[Path], names: list[str] | None = None) -> Iterator:
    names = names or yaml.safe_load((root / "data.yaml").read_text())["names"]
    for photo in photos:
        own = photo.relative_to(root).with_suffix(".txt").as_posix()
        labels, boxes = root / re.sub(r"\bimages/", "labels/", own), []
        if not labels.exists():
            continue
        for line in filter(str.strip, labels.read_text().splitlines()):
            label, *points = map(float, line.split())
            if len(points) == 4:  # and otherwise an outline
                x, y, width, height = points
                points = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            xs, ys = points[0::2], points[1::2]
            boxes.append((names[int(label)], min(xs), min(ys), max(xs), max(ys)))
        yield photo, boxes


def read_wildlife(root: Path, photos: list[Path]) -> Iterator:
    return read_yolo(root, photos, ["buffalo", "elephant", "rhino", "zebra"])


def read_voc(root: Path, photos: list[Path]) -> Iterator:
    notes = {path.stem: path for path in root.rglob("*.xml")}
    corners = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
    for photo in (photo for photo in photos if photo.stem in notes):
        objects = ElementTree.parse(notes[photo.stem]).findall("object")
        yield photo, [(x.findtext("name"), *map(float, map(x.findtext, corners))) for x in objects]


def read_coco(root: Path, photos: list[Path]) -> Iterator:
    by_name = {photo.name: photo for photo in photos}
    for path in sorted(root.glob("instances_*.json")):
        content, boxes = json.loads(path.read_text()), defaultdict(list)
        names = {category["id"]: category["name"] for category in content["categories"]}
        for item in content["annotations"]:
            x, y, width, height = map(float, item["bbox"])
            boxes[item["image_id"]].append(
                (names[item["category_id"]], x, y, x + width, y + height)
            )
        for image in (image for image in content["images"] if image["file_name"] in by_name):
            yield by_name[image["file_name"]], boxes[image["id"]]


def read_csv(root: Path, photos: list[Path]) -> Iterator:
    by_name, boxes = {photo.name: photo for photo in photos}, defaultdict(list)
    for path in sorted(root.glob("*/_annotations.csv")):
        for row in filter(str.strip, path.read_text().splitlines()[1:]):
            file, _, _, name, *corners = row.split(",")
            beside = path.with_name(file)
            boxes[beside if beside.exists() else by_name.get(file)].append(
                (name, *map(float, corners))
            )
    return ((photo, own) for photo, own in boxes.items() if photo)


@dataclass(frozen=True)
class Source:
    repository: str  # on GitHub
    revision: str
    read: Reader
    folder: str = ""
    files: str = ""  # a pattern for the paths to take
    held_out: float = 0  # the share of the photos for `valid`; 0 keeps the set's own splits
    renamed: dict[str, str | None] = field(default_factory=dict)  # None drops a class's boxes
    keeps_empty: bool = False
    copy_bits: int = 5  # two photos whose hashes differ in no more bits count as one

    @property
    def in_pixels(self) -> bool:
        return self.read not in (read_yolo, read_wildlife)


SOURCES = {
    "african_wildlife": Source(
        "EricJakovac/Animals", "676be7122cb9", read_wildlife, "datasets/african-wildlife"
    ),
    "plant_disease": Source(
        "0x90Vold/Plant-Disease-Detection",
        "9677b70d67ea",
        read_yolo,
        files=r"^(train|valid|test)/|^data.yaml",
    ),
    "neu_steel": Source(
        "siddhartamukherjee/NEU-DET-Steel-Surface-Defect-Detection",
        "351bee21b56b",
        read_voc,
        files=r"^(IMAGES|ANNOTATIONS|Validation_\w+)/",
        held_out=0.27,
        copy_bits=-1,  # plain textures hash alike
    ),
    "nwpu_aerial": Source(
        "lavish619/DeepLab_NWPU-VHR-10_Dataset_coco",
        "0c0c89f7849e",
        read_coco,
        "NWPU VHR-10_dataset_coco",
        held_out=0.23,
    ),
    "garbage": Source(
        "Capstone-Sampah/ecobin-dataset",
        "1318896dab7b",
        read_csv,
        "dataset",
        "^(valid|test)/",
        0.27,
    ),
    "road_signs": Source(
        "hand240503/Yolov8-road-sign-detection", "0086216a965c", read_yolo, "road-signs-2"
    ),
    "site_safety": Source(
        "Omarhersan/PROYECTO_DS",
        "a1c22bf17ca3",
        read_yolo,
        "construction-safety-2",
        renamed=dict.fromkeys(["person", "helmet", "no-helmet"]),  # everywhere, or too rare
        keeps_empty=True,
    ),
    "forest_fire": Source(
        "BIPLABMAHAPATRA1951/forest_fire_detection_",
        "0fcb849b53da",
        read_yolo,
        "dataset",
        renamed=dict.fromkeys(["Heavy smoke", "Low smoke"], "smoke")
        | dict.fromkeys(["Large fire", "Medium fire", "Small fire"], "fire"),
        keeps_empty=True,
    ),
}


class Labelled(NamedTuple):
    path: Path
    boxes: list[Box]  # in shares of the photo's sides

    @property
    def tags(self) -> set[str]:
        return {box[0] for box in self.boxes}


def unpack(source: Source, clone: Path, root: Path) -> None:
    """From git's objects, since some sets' photos are only in the history."""
    git, tree = ["git", "-C", str(clone)], f"{source.revision}:{source.folder}"
    rows = subprocess.check_output([*git, "ls-tree", "-rz", tree]).decode().split("\0")[:-1]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": -1}
    with subprocess.Popen([*git, "cat-file", "--batch"], **pipes) as objects:
        for details, name in (row.split("\t", 1) for row in rows):
            is_inside = (root / name).resolve().is_relative_to(root.resolve())
            if is_inside and name.lower().endswith(DATA_SUFFIXES) and re.search(source.files, name):
                objects.stdin.write(f"{details.split()[2]}\n".encode())
                objects.stdin.flush()
                _, kind, *size = objects.stdout.readline().split()
                if kind == b"blob":
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(objects.stdout.read(int(size[0]) + 1)[:-1])


def size_and_hashes(path: Path) -> tuple[tuple[int, int], list[int]] | None:
    """Difference hashes of the photo, then of its flips and turns. None if it cannot be used."""
    side = HASH_SIDE + 1
    try:
        with Image.open(path) as image:
            if image.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1):
                return None  # the frame that its boxes were drawn in is unknown
            size = image.size
            image.draft("L", (32, 32))
            small = image.convert("L").resize((side, side), Image.Resampling.BOX)
    except OSError:
        return None
    places = [side * y + x for y in range(HASH_SIDE) for x in range(HASH_SIDE)]
    views = [view.tobytes() for view in [small, *map(small.transpose, Image.Transpose)]]
    return size, [sum((view[i] > view[i + 1]) << i for i in places) for view in views]


def distinct_photos(source: Source, listed: list[tuple[Path, list[Box]]]) -> Iterator[Labelled]:
    originals, hashes = set(), []
    for path, boxes in listed:
        # Roboflow's augmented copies share what comes before .rf.
        original = path.name.split(".rf.")[0] if ".rf." in path.name else path
        if original in originals:
            continue
        originals.add(original)
        if not (found := size_and_hashes(path)):
            continue
        size, own = found
        if any((a ^ b).bit_count() <= source.copy_bits for b in hashes for a in own):
            continue
        hashes.append(own[0])
        if (boxes := clean_boxes(source, boxes, size)) or source.keeps_empty:
            yield Labelled(path, boxes)


def clean_boxes(source: Source, boxes: list[Box], size: tuple[int, int]) -> list[Box]:
    units, kept = size * 2 if source.in_pixels else (1,) * 4, set()
    for name, *corners in boxes:
        x1, y1, x2, y2 = (min(1, max(0, x / unit)) for x, unit in zip(corners, units, strict=True))
        name = source.renamed.get(name, name)
        if name and min((x2 - x1) * size[0], (y2 - y1) * size[1]) >= SMALLEST_SIDE:
            kept.add((name, x1, y1, x2, y2))
    return sorted(kept)


def cut_down(splits: dict[str, list[Labelled]]) -> tuple[dict[str, list[Labelled]], list[str]]:
    """Drops the rarest class until each has enough photos in the cut."""
    counts = Counter(tag for photo in splits["train"] for tag in photo.tags)
    classes = sorted(counts, key=lambda name: (-counts[name], name))[:MOST_CLASSES]
    while True:
        cut = {
            split: [photo for photo in splits[split] if photo.tags <= set(classes)][:most]
            for split, most in PHOTOS_A_SPLIT.items()
        }
        photos = {split: Counter(t for x in own for t in x.tags) for split, own in cut.items()}
        rare = [c for c in classes if any(photos[s][c] < n for s, n in FEWEST_A_CLASS.items())]
        if not rare:
            return cut, sorted(classes)
        classes.remove(min(rare, key=photos["train"].__getitem__))


def write(splits: dict[str, list[Labelled]], classes: list[str], out: Path) -> None:
    for split, photos in splits.items():
        for folder in ("images", "labels"):
            (out / split / folder).mkdir(parents=True)
        for index, (path, boxes) in enumerate(photos):
            name = f"{split}_{index:04}"  # the set's own names often give the class away
            shutil.copyfile(path, out / split / "images" / f"{name}{path.suffix.lower()}")
            lines = [
                f"{classes.index(c)} {(a + x) / 2:.6f} {(b + y) / 2:.6f} {x - a:.6f} {y - b:.6f}\n"
                for c, a, b, x, y in boxes
            ]
            (out / split / "labels" / f"{name}.txt").write_text("".join(lines))
    config = {"train": "train/images", "val": "valid/images", "nc": len(classes), "names": classes}
    (out / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def make(source: Source, clone: Path, root: Path, out: Path) -> None:
    unpack(source, clone, root)
    photos = sorted(path for path in root.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    listed, rng, splits = list(source.read(root, photos)), random.Random(0), defaultdict(list)
    rng.shuffle(listed)
    for photo in distinct_photos(source, listed):
        by_folder = re.search("val|test", str(photo.path.relative_to(root)))
        is_held_out = rng.random() < source.held_out if source.held_out else by_folder
        splits["valid" if is_held_out else "train"].append(photo)
    write(*cut_down(splits), out)


def main() -> None:
    sources = "\n".join(f"{name:17} {source.repository}" for name, source in SOURCES.items())
    parser = argparse.ArgumentParser(usage=f"{__doc__}\n{sources}")
    parser.add_argument("name", choices=list(SOURCES), metavar="NAME")
    parser.add_argument("clone", type=Path)
    parser.add_argument("sets", type=Path)
    args = parser.parse_args()
    if (out := args.sets / args.name).exists():
        parser.error(f"{out} already exists")
    with tempfile.TemporaryDirectory() as root:
        make(SOURCES[args.name], args.clone, Path(root), out)


if __name__ == "__main__":
    main()
