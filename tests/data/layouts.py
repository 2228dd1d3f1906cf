"""Writing a layout of files, and saying how it was read."""

import os

from data.sources import photo, put

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.records import ReadOptions


def write(root, photos, files):
    for index, name in enumerate(photos.split()):
        photo(root / name, (20 + index, 40))
    for name, text in files.items():
        put(root / name, text)


def read(root, data="", **options):
    """As "path:tag+tag path:", for every photo."""
    dataset = load_dataset(f"{root}{data}", ReadOptions(**options))
    return " ".join(
        sorted(
            f"{os.path.relpath(r['file_name'], root)}:"
            + "+".join(dataset.classes[tag] for tag in r["tags"])
            for r in dataset.records
        )
    )
