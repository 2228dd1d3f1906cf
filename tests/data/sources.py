"""The same few photos, written in each form that users bring."""

import json

import numpy as np
import yaml
from PIL import Image

WIDTH, HEIGHT = 40, 20
OBJECTS = {
    "d": [("dog", (4, 2, 20, 10))],
    "a": [("dog", (0, 0, 40, 20)), ("cat", (10, 5, 30, 15))],
    "c": [],
    "b": [("cat", (8, 4, 12, 16))],
}
TAGS = {"a": ["cat", "dog"], "b": ["cat"], "c": [], "d": ["dog"]}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def photo(path, size=(HEIGHT, WIDTH), **options):
    """Noise that follows from the file's stem."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(path.stem.encode())).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def photos(folder):
    return [photo(folder / f"{name}.jpg") for name in OBJECTS]


def xml(objects):
    things = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2) in objects
    )
    return f"<annotation><filename>wrong.jpg</filename>{things}</annotation>"


def voc(root):
    photos(root / "JPEGImages")
    for name, objects in OBJECTS.items():
        put(root / f"Annotations/{name}.xml", xml(objects))
    put(root / "ImageSets/Main/trainval.txt", "\n".join(OBJECTS))
    return root


def beside(root):
    for name, objects in OBJECTS.items():
        photo(root / f"{name}.JPG")
        put(root / f"{name}.xml", xml(objects))
    return root


def coco(root):
    photos(root / "images")
    ids = {"dog": 0, "cat": 90, "background": 7}
    content = {
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": [{"id": i, "file_name": f"{name}.jpg"} for i, name in enumerate(OBJECTS)],
        "annotations": [
            {"image_id": i, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, objects in enumerate(OBJECTS.values())
            for name, (x1, y1, x2, y2) in objects
        ],
    }
    return put(root / "boxes.json", json.dumps(content))


def yolo(root):
    photos(root / "train/images")
    names = ["dog", "cat"]
    for name, objects in OBJECTS.items():
        lines = [
            f"{names.index(label)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}"
            for label, (x1, y1, x2, y2) in objects
        ]
        if lines:
            put(root / f"train/labels/{name}.txt", "\n".join(lines))
    config = {"train": "../train/images", "test": "../test/images", "names": names}
    return put(root / "data.yaml", yaml.safe_dump(config))


def table(root):
    photos(root / "photos")
    rows = [
        f"{name}.jpg,{label},{x1 + 1},{y1 + 1},{x2},{y2}\n"
        for name, objects in OBJECTS.items()
        for label, (x1, y1, x2, y2) in objects
    ]
    return put(root / "tags.csv", f"filename,class,xmin,ymin,xmax,ymax\n{''.join(rows)}c.jpg\n")


def folders(root):
    for name, tags in TAGS.items():
        for tag in tags or ["other"]:
            photo(root / tag / f"{name}.jpg")
    return root


def tags_by_photo(dataset):
    return {
        record["file_name"].rpartition("/")[2].partition(".")[0]: [
            dataset.classes[tag] for tag in record["tags"]
        ]
        for record in dataset.records
    }


def damaged(content, rng):
    """With a few bytes changed, dropped, repeated or added."""
    content = bytearray(content)
    pieces = [b"", b'"', b",", b"\n", b"null", b"[]", b"{}", b"-1", b"1e999", b"nan", b"\0", b"/"]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 4, 30])
        content[start:end] = rng.choice([*pieces, rng.randbytes(1), content[start:end] * 2])
    return bytes(content)
